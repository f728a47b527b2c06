// The decoder-only language model that every family is. Each layer is composed of a token mixer and a
// feed-forward (sublayer.h), and one residual rule (residual.h) connects them. The decoder knows none of
// their kinds: it looks up the embedding, runs each layer as a unit, and owns the head.
#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "weft/nn/models/decoder_config.h"
#include "weft/nn/models/language_model.h"

namespace weft::nn {

struct DecoderLayer : Module {
  void members(const Visitor& visit) override;
  ResidualState forward(const ResidualState& state, LayerContext& context) const;

  std::unique_ptr<ResidualConnection> mixer_connection;
  std::unique_ptr<Sublayer> mixer;
  std::unique_ptr<ResidualConnection> feed_forward_connection;
  std::unique_ptr<Sublayer> feed_forward;
};

class Decoder : public LanguageModel {
 public:
  /// The parameters have no memory yet.
  Decoder(DecoderConfig config, const Placement& placement);
  void members(const Visitor& visit) override;
  void apply_adaptation(const Adaptation& adaptation) override;
  void set_parallel_hooks(const ParallelHooks& hooks) override { vocabulary_ = hooks.vocabulary; }

  [[nodiscard]] const DecoderConfig& config() const override { return config_; }
  /// The logits' scale is already in the hidden states.
  BackboneOutput hidden_states(const BackboneInput& input, UnitRunner& runner) override;
  std::vector<RouterInfo> routers() override;
  [[nodiscard]] bool has_indexer_loss() const override { return config_.trains_indexers; }
  [[nodiscard]] bool has_parallel_head() const override { return true; }
  [[nodiscard]] bool has_static_graph() const override { return true; }
  /// Each token mixer keeps a cache.
  [[nodiscard]] Continuation start_text() override;
  /// The texts share each pass if all token mixers can.
  [[nodiscard]] BatchContinuation start_batch(int64_t slots) override;

  Parameter& head_weight() override { return head_; }
  Unit head_unit() override;
  Variable logits(const Variable& hidden) override;
  Tensor head_cross_entropy(const Variable& hidden, const Tensor& labels, const Tensor& scale,
                            const ops::CrossEntropyOptions& options) override;
  Variable head_log_probs(const Variable& hidden, const Tensor& targets) override;

  std::vector<DecoderLayer> layers;

 private:
  class Texts;

  [[nodiscard]] bool generates_batches() const;
  /// `caches` has one for each layer, or none. The context has the input, and its places in the caches.
  BackboneOutput forward(LayerContext context, UnitRunner& runner, std::span<std::any> caches);
  /// The two operands of one matmul that gives the logits with an adapter's update, so that they still never
  /// exist whole.
  [[nodiscard]] std::pair<Variable, Variable> head_operands(const Variable& hidden) const;

  DecoderConfig config_;
  Parameter embedding_;
  std::unique_ptr<ResidualRule> residual_;
  Parameter head_;  ///< Tied to the embedding if the config says so.
  /// One or none. It leaves a tied embedding as it is.
  std::vector<Adapter> head_adapters_;
  VocabularyFunctions vocabulary_;
  RopeTables rope_tables_;
};

}  // namespace weft::nn
