#pragma once

#include "weft/nn/models/config.h"

namespace weft::nn {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kPeftWeights = "adapter_model.safetensors";

/// The name of a module's factor 'A' or 'B'.
inline std::string peft_tensor(const std::string& module, char factor) {
  return "base_model.model." + module + ".lora_" + factor + ".weight";
}

/// Writes both files, in f32, for PEFT to load onto the model that transformers 5 builds.
void save_peft_adapters(const ModelConfig& config, const WeightSource& source, const Path& folder);

}  // namespace weft::nn
