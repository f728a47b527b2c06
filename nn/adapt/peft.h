#pragma once

#include "weft/nn/models/config.h"

namespace weft::nn {

/// Writes adapter_config.json and adapter_model.safetensors, in f32, for PEFT to load onto the model that
/// transformers 5 builds.
void save_peft_adapters(const ModelConfig& config, const WeightSource& source, const Path& folder);

}  // namespace weft::nn
