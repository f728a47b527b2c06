#pragma once

#include <cstdint>
#include <string>

#include "weft/nn/models/decoder.h"

namespace weft::train {

/// How a model is trained unless the user says otherwise.
struct Recipe {
  int64_t batch = 8;
  int64_t seq = 2048;
  double learning_rate = 3e-4;
};

/// A model that has been found, but not yet put on a device.
struct ModelSource {
  /// `name` is a preset ("moe-tiny" or "moe-1.3b"), a config.json, or a Hugging Face folder.
  static ModelSource open(const std::string& name);

  /// With the folder's weights, or else with random ones from `seed`.
  [[nodiscard]] nn::Decoder load(const nn::Placement& placement, uint64_t seed = 0) const;

  /// Sets the recipe's `seq`. If the longest context that the model has been trained on is known, its
  /// config keeps that as the default for later commands, since it does poorly on a longer one.
  void set_seq(int64_t seq);

  nn::DecoderConfig config;
  Recipe recipe;
  /// Empty if there are no weights.
  nn::Path folder;
};

}  // namespace weft::train
