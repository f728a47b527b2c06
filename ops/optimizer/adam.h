#pragma once

#include <array>
#include <cstdint>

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

/// Contiguous f32 tensors, shaped like their parameter.
struct AdamMoments {
  Tensor first;
  Tensor second;
  /// If present, it keeps the running maximum of `second`, and stands in for it: AMSGrad.
  Tensor largest_second;
};

/// What changes from step to step, for the caller to upload: the learning rate, 1 - beta1^step and
/// 1 - beta2^step. The first step is 1. Checks the rule.
std::array<float, 3> adam_coefficients(double learning_rate, int64_t step, const AdamRule& rule);

/// One step, in one pass over memory. `coefficients` (f32 [3]) holds `adam_coefficients`.
void adam_update(const Weights& weights, const ScaledGradient& gradient, const AdamMoments& moments,
                 const Tensor& coefficients, const AdamRule& rule);

}  // namespace weft::ops
