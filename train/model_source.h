#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/nn/models/language_model.h"

namespace weft::nn {
class PeftAdapters;
}  // namespace weft::nn

namespace weft::train {

/// How a model is trained unless the user says otherwise.
struct Recipe {
  int64_t batch = 8;
  int64_t seq = 2048;
  double learning_rate = 3e-4;
};

/// A model that has been found, but not yet put on a device.
struct ModelSource {
  /// `name` is a preset ("moe-tiny", "moe-1.3b" or "hybrid-tiny"), a config.json, a Hugging Face folder,
  /// a checkpoint of `weft train`, or a run's folder, of which it takes the latest weights.
  static ModelSource open(const std::string& name);
  static ModelSource open(const std::string& name, nn::Purpose purpose);

  /// The folder's weights, or else random ones from `seed`.
  [[nodiscard]] nn::WeightSource weights(uint64_t seed = 0) const;
  /// The whole model, with those weights.
  [[nodiscard]] std::unique_ptr<nn::LanguageModel> load(const nn::Placement& placement,
                                                        uint64_t seed = 0) const;

  /// Quantizes the experts as they are loaded, or adds new adapters. The targets may also be groups, such as
  /// "attention"; none gives the attention and the experts.
  void adapt(const nn::Adaptation& wanted);

  /// Dequantizes quantized experts as they are loaded, so that they can be trained.
  void decode_experts();

  /// Adds the LoRA adapters that PEFT saved in a folder. `open` does that with any in the model's own folder.
  void load_adapters(const nn::Path& peft_folder);

  /// Gives a field of the config, or of its `text_config` if it has one, the value that the JSON text `value`
  /// spells.
  void set_field(const std::string& name, const std::string& value);

  /// Sets the recipe's `seq`. If the longest context that the model has been trained on is known, its
  /// config keeps that as the default for later commands, since it does poorly on a longer one.
  void set_seq(int64_t seq);

  /// The longest context that the model was trained on, if that is known, or else that it was made for.
  [[nodiscard]] int64_t longest_context() const;
  /// Its generation_config.json, or an absent value.
  [[nodiscard]] nn::Json generation_config() const;
  /// The end tokens that that file lists.
  [[nodiscard]] std::vector<int64_t> end_tokens() const;

  std::shared_ptr<const nn::ModelConfig> config;
  Recipe recipe;
  /// Empty if there are no weights.
  nn::Path folder;
  /// Present if `folder` is a checkpoint.
  std::optional<distributed::Checkpoint> checkpoint;
  /// The path that `Tokenizer` takes. A checkpoint has none, so its run's is looked for.
  nn::Path tokenizer;
  /// Special tokens that `tokenizer` lacks, for `Tokenizer::with_special_tokens`. If the config's vocabulary
  /// has been raised for them, each new row of the embedding and the head is the mean of the others.
  std::vector<std::string> added_tokens;
  /// What `load_adapters` has read.
  std::shared_ptr<const nn::PeftAdapters> adapters;
  /// Warnings for the user about how the model was found.
  std::vector<std::string> warnings;
};

}  // namespace weft::train
