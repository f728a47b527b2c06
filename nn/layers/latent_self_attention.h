#pragma once

#include <cstdint>
#include <optional>

#include "weft/nn/functions/latent_attention.h"
#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/sublayer.h"

namespace weft::nn {

struct LatentAttentionShape {
  using Layer = class LatentSelfAttention;

  int64_t hidden = 0;
  LatentHeads heads;
  /// The channels of the queries' latent, or 0 if they come straight from the input.
  int64_t query_rank = 0;
  int64_t kv_rank = 0;
  RopeConfig rope;
  float norm_epsilon = 0;
  /// On the projections to the latents, and on the output.
  bool has_bias = false;
};

/// Multi-head latent attention. Its cache for generation holds only each token's latent and rotated key.
class LatentSelfAttention : public Sublayer {
 public:
  LatentSelfAttention(const LatentAttentionShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override { visit("attention", *this); }
  void set_parallel_hooks(const ParallelHooks& hooks) override { region_ = hooks.region; }
  Variable forward(const Variable& x, LayerContext& context) const override;
  [[nodiscard]] bool generates_batches() const override { return true; }

 private:
  /// The weight of `kv_up_`, with its adapters' updates.
  [[nodiscard]] Tensor merged_expansion() const;

  LatentAttentionShape shape_;
  /// The rows of the queries' latent if there is one, then those of the keys' latent and of their rotated
  /// part.
  Linear down_;
  Parameter q_norm_;
  Linear q_up_;
  Parameter kv_norm_;
  Linear kv_up_;
  Linear output_;
  /// A rank has some of the heads. Each computes all of the latents.
  Region region_;
};

}  // namespace weft::nn
