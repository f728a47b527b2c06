#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/nn/layers/compressed_attention.h"
#include "weft/nn/models/config.h"
#include "weft/nn/models/rope_config.h"
#include "weft/ops/hybrid/hyper_connection.h"
#include "weft/ops/moe/route.h"

namespace weft::nn {

/// Everything that shapes the hybrid model, in its base variant or as DeepSeek-V4.
struct HybridConfig : ModelConfig {
  enum class Variant : uint8_t { base, deepseek_v4 };

  struct Layer {
    CompressedAttentionShape attention;
    /// With no frequencies, nothing turns.
    RopeConfig rope;
    RopeConfig indexer_rope;
    /// Whether a table of token ids chooses its experts.
    bool hashed = false;
  };

  [[nodiscard]] std::unique_ptr<LanguageModel> construct(const Placement& placement) const override;
  void describe(Weight& weight) const override;
  [[nodiscard]] bool ignores(const std::string& tensor) const override;

  /// The base variant has dense feed-forward layers, a mean for its last merge, and an indexer loss.
  Variant variant = Variant::base;
  std::vector<Layer> each_layer;
  int64_t streams = 0;
  ops::HyperOptions connections;
  ops::RouteOptions routing;
  float swiglu_limit = 0;
};

std::vector<std::string> hybrid_model_types();
std::shared_ptr<const ModelConfig> read_hybrid_config(const Json& given);

}  // namespace weft::nn
