// Clipping one gradient. gradient_norm.h clips many together.
#pragma once

#include "weft/ops/optimizer/operands.h"

namespace weft::ops {

/// The gradient with each element clamped to ±`limit`. A NaN stays a NaN.
ScaledGradient clip_values(const ScaledGradient& gradient, float limit);

/// The gradient g times min(1, max_norm / (‖g‖ + tiny)), where tiny is the least positive normal number of
/// its dtype. Only the factor changes. `squares` is the `sum_of_squares` of its values, on all their shards.
ScaledGradient clip_norm(const ScaledGradient& gradient, const Tensor& squares, float max_norm);

}  // namespace weft::ops
