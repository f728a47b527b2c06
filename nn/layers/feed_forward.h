#pragma once

#include <cstdint>

#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/region.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::nn {

/// One SwiGLU that every token goes through: a dense layer, or a shared expert.
struct FeedForward : Module {
  FeedForward(int64_t hidden, int64_t width, const Placement& placement, bool has_bias = false);
  void members(const Visitor& visit) override;
  [[nodiscard]] Variable forward(const Variable& x) const;

  Linear gate_up;  ///< The gate's rows, then the up rows.
  Linear down;
  float swiglu_limit = ops::kNoSwigluLimit;
  /// A part has some of the inner width.
  Region region;
};

}  // namespace weft::nn
