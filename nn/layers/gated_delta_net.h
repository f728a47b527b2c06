#pragma once

#include <cstdint>

#include "weft/nn/functions/gated_delta.h"
#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/sublayer.h"

namespace weft::nn {

struct GatedDeltaShape {
  using Layer = class GatedDeltaNet;

  int64_t hidden = 0;
  GatedDeltaOptions options;
  /// Of the convolution.
  int64_t taps = 4;
};

/// Linear attention by the gated delta rule, as in Qwen3-Next. It generates with a state of a fixed size.
///
/// The projections keep their rows in the checkpoint's order, and have one part for each of its modules. So
/// an adapter here is one of PEFT's.
class GatedDeltaNet : public Sublayer {
 public:
  GatedDeltaNet(const GatedDeltaShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override { visit("delta_net", *this); }
  void set_parallel_hooks(const ParallelHooks& hooks) override { region = hooks.region; }
  Variable forward(const Variable& x, LayerContext& context) const override;
  [[nodiscard]] bool generates_batches() const override { return true; }

  /// Its head counts are those of the whole layer. `forward` takes them from the weights.
  GatedDeltaOptions options;
  Linear qkvz;
  Linear ba;
  Parameter convolution;
  Parameter log_rate;
  Parameter step_bias;
  Parameter norm;
  Linear output;
  /// A rank has some of the key heads, with their value heads. It has all of the norm.
  Region region;
};

}  // namespace weft::nn
