// Applies an Adaptation to a model of any architecture, and names what that adds.
#pragma once

#include <string>
#include <vector>

#include "weft/nn/models/language_model.h"

namespace weft::nn {

/// For a model whose parameters have no memory yet. `ModelConfig::build` calls it.
void adapt(LanguageModel& model, const Adaptation& adaptation);

/// The targets that `words` name: groups such as "attention", targets such as "experts.down", or parts such
/// as "q" and "q_proj". One that names nothing in this model is a ValueError. No words give the attention and
/// the experts, or in a dense model the attention and the feed-forward layers.
std::vector<std::string> lora_targets(const ModelConfig& config, const std::vector<std::string>& words);

/// The config with another adaptation, which may be empty.
std::shared_ptr<const ModelConfig> readapted(const ModelConfig& config, const Adaptation& adaptation);

/// The rows of a float weight that a packed projection stands for, or that an adapter updates.
struct Origin {
  std::string module;  ///< Its dotted name, to which a parameter's own is added.
  std::string weight;  ///< The name in the model without adaptation.
  Shape whole;         ///< That weight's shape.
  int64_t first_row = 0;
  int64_t rows = 0;
  /// That weight's.
  std::vector<Spelling> spellings;
  /// The two halves of its LoRA target, such as "attention" and "q".
  std::string group;
  std::string part;

  [[nodiscard]] Shape shape() const;
  [[nodiscard]] std::string target() const;
};

struct Origins {
  std::vector<Origin> packed;
  std::vector<Origin> adapters;
};

Origins origins(const ModelConfig& config);

/// Of every adapter that the model could have.
std::vector<Origin> adapter_origins(const ModelConfig& config);

}  // namespace weft::nn
