// Weft's own hybrid model: compressed attention with a trained indexer, MLPs, and hyper-connections.
#include <absl/strings/str_cat.h>

#include <cmath>

#include "weft/nn/models/hybrid_fields.h"

namespace weft::nn::families {
namespace {

constexpr int kHybridVersion = 1;

/// A connection's bias with which the branch reads the streams' mean, and each stream keeps itself.
Initializer near_plain_residual(int64_t n) {
  return computed([n](int64_t i) {
    if (i < n) return n == 1 ? 0 : -std::log(static_cast<double>(n - 1));
    return i >= 2 * n && (i - 2 * n) % (n + 1) == 0 ? 2.0 : 0.0;
  });
}

void read_weft_hybrid(const Json& json, DecoderConfig& config) {
  if (json["weft_format_version"].present()) require_version(json["weft_format_version"], kHybridVersion);
  config.source = config.source.with("weft_format_version", absl::StrCat(kHybridVersion));
  require_default(json["rope_scaling"], "null");
  require_default(json["rope_parameters"], "null");

  const Json rotated = json["qk_rope_head_dim"];
  const int64_t channels = rotated.present() ? rotated.integer(0, ops::kMaxKeyWidth) : 0;
  const Json theta = json["rope_theta"];
  const std::vector<Json> thetas =
      theta.is_array() ? per_layer(theta, config.layers) : std::vector(config.layers, theta);
  for (size_t layer = 0; CompressedAttentionShape & attention : read_compressed_attention(json, config)) {
    attention.rope = read_partial_rope(rotated, channels, thetas[layer++], {}, config, attention);
    attention.indexer_rope =
        read_partial_rope(rotated, channels, json["index_rope_theta"], {}, config, attention);
    config.trains_indexers = config.trains_indexers || attention.indexer;
    config.each_layer.push_back({attention, read_mlp(json, config)});
  }

  HyperResidualShape residual = read_hyper_residual(json, config);
  residual.projection_initializer =
      normally_distributed(1 / std::sqrt(static_cast<double>(residual.streams * config.hidden)));
  residual.bias_initializer = near_plain_residual(residual.streams);
  residual.initial_gain = 0.01F;
  config.residual = residual;
  config.embedding_initializer = normally_distributed(1);
  config.matrix_initializer = ParameterFactory::fan_in_uniform;
  set_hybrid_names(config);
}

}  // namespace

Family weft_hybrid() {
  return {.defaults = R"({"num_key_value_heads": 1, "o_groups": 1, "index_n_heads": 4, "index_head_dim": 16,
              "index_topk": 32, "rope_theta": 10000.0, "index_rope_theta": 10000.0})",
          .read = read_weft_hybrid};
}

}  // namespace weft::nn::families
