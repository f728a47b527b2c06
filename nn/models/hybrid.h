// The hybrid language model: compressed attention and feed-forward layers between hyper-connections.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "weft/nn/adapt/adaptable_model.h"
#include "weft/nn/layers/compressed_attention.h"
#include "weft/nn/layers/hyper_connection.h"
#include "weft/nn/layers/mixture.h"
#include "weft/nn/models/hybrid_config.h"

namespace weft::nn {

struct HybridBlock : Module {
  /// What a block reads beside its weights and the streams.
  struct Context {
    AttentionContext attention;
    Tensor ids;
    RouterStatistics statistics;
  };

  HybridBlock(const HybridConfig& config, const HybridConfig::Layer& layer, const Placement& placement);
  void members(const Visitor& visit) override;

  /// The new streams, and the layer's indexer loss.
  [[nodiscard]] CompressedAttention::Output forward(const Variable& streams, const Context& context) const;

  float norm_epsilon;
  HyperConnection attention_connection;
  Parameter attention_norm;
  CompressedAttention attention;
  HyperConnection feed_forward_connection;
  Parameter feed_forward_norm;
  /// It has one of these two.
  std::optional<Mixture> mixture;
  std::optional<FeedForward> dense;
  /// i64 [V,k], or absent: each token's experts, in place of the router's choice.
  Parameter expert_table;

 private:
  [[nodiscard]] Variable feed_forward(const Variable& x, const Context& context) const;
};

class HybridModel : public AdaptableModel {
 public:
  /// The parameters have no memory yet.
  HybridModel(HybridConfig config, const Placement& placement);
  void members(const Visitor& visit) override;

  [[nodiscard]] const HybridConfig& config() const override { return config_; }
  BackboneOutput hidden_states(const BackboneInput& input, UnitRunner& runner) override {
    return forward(input, runner, nullptr);
  }
  std::vector<RouterInfo> routers() override;
  [[nodiscard]] bool has_indexer_loss() const override;
  /// Keeps the projections that keys and entries are made of.
  [[nodiscard]] Continuation start_text() override;

  std::vector<HybridBlock> blocks;
  /// Without it the streams are averaged.
  std::optional<HyperConnection> merge;
  Parameter final_norm;

 private:
  /// With a cache, the layout has the whole text, and the ids are its last tokens.
  BackboneOutput forward(const BackboneInput& input, UnitRunner& runner, ProjectionCache* cache);
  /// Absent if nothing turns.
  Tensor rope_table(const RopeConfig& rope, const BackboneInput& input);

  HybridConfig config_;
  /// By frequencies and magnitude, since most layers share theirs.
  std::map<std::pair<std::vector<float>, float>, Tensor> rope_tables_;
};

}  // namespace weft::nn
