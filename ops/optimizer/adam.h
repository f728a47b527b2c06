#pragma once

#include <cstdint>
#include <span>

#include "weft/ops/optimizer/operands.h"

namespace weft::ops {

enum class Decay : uint8_t {
  coupled,    ///< Adam's: λ·p joins the gradient.
  decoupled,  ///< AdamW's: p shrinks by lr·λ.
  cautious,   ///< The same, but only where p and the first moment have the same sign.
};

struct AdamRule {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0;
  Decay decay = Decay::decoupled;
};

/// Contiguous tensors, shaped like their parameter. They are all f32, or all bf16 and rounded stochastically.
struct AdamMoments {
  Tensor first;
  Tensor second;
  /// If present, it keeps the running maximum of `second`, and stands in for it: AMSGrad.
  Tensor largest_second;
};

/// One parameter's share of a step.
struct AdamUpdate {
  Weights weights;
  ScaledGradient gradient;
  AdamMoments moments;
  double learning_rate = 0;
  /// From 1 on.
  int64_t step = 1;
  /// Whether the rule's weight decay applies.
  bool decays = true;
};

/// Throws a ValueError that names the option at fault.
void check_adam_rule(const AdamRule& rule);

/// One step of all the parameters, in one pass over memory. Those that agree in their dtypes, alignment,
/// factor and skip flag share a launch.
void adam_update(std::span<const AdamUpdate> updates, const AdamRule& rule);

}  // namespace weft::ops
