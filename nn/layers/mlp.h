#pragma once

#include <cstdint>

#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/sublayer.h"
#include "weft/ops/moe/activation.h"

namespace weft::nn {

struct MlpShape {
  using Layer = struct Mlp;

  int64_t hidden = 0;
  int64_t width = 0;
  bool has_bias = false;
  ops::Activation activation = ops::Swiglu();
};

/// One gated MLP that every token goes through: a dense feed-forward, or a shared expert.
struct Mlp : Sublayer {
  Mlp(const MlpShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override { visit("dense", *this); }
  void set_parallel_hooks(const ParallelHooks& hooks) override { region = hooks.region; }
  Variable forward(const Variable& x, LayerContext& context) const override;

  Linear gate_up;  ///< The gate's rows, then the up rows.
  Linear down;
  ops::Activation activation;
  Region region;
};

}  // namespace weft::nn
