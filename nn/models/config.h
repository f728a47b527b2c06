#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/nn/io/json.h"

namespace weft::nn {

struct Family;

/// Everything that shapes a decoder, in terms that no family owns.
struct DecoderConfig {
  /// No size in a config may be larger.
  static constexpr int64_t kMaxSize = int64_t{1} << 24;
  static constexpr int64_t kMaxLayers = 4096;

  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t experts = 0;
  int64_t expert_width = 0;
  int64_t top_k = 0;
  /// Whether a token's routing weights are divided by their sum.
  bool renormalize = false;
  bool tied_head = false;
  double norm_epsilon = 0;
  double rope_theta = 0;

  /// The longest context that the model was made for.
  int64_t max_positions = 0;
  double initial_deviation = 0;
  double balance_weight = 0;
  /// The first is the one that ends a document.
  std::vector<int64_t> end_tokens;
  std::optional<int64_t> padding_token;

  const Family* family = nullptr;
  /// The config.json that this was read from. It is saved with the model.
  Json source;

  /// Columns of the fused projection to q, k and v.
  [[nodiscard]] int64_t qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  /// A real number, since a config may ask for more than an integer holds.
  [[nodiscard]] double parameter_count() const;
};

/// Reads a Hugging Face config.json. A field that would change the result is applied or refused by name.
DecoderConfig read_config(const Json& json);

}  // namespace weft::nn
