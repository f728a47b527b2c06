// The global gradient norm, in two steps so that ranks can all-reduce their sums in between.
#pragma once

#include <span>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// f32 []: the sum of the squares of all elements, in a fixed order. The tensors, of which there is at
/// least one, are contiguous floats on one device.
Tensor sum_of_squares(std::span<const Tensor> tensors);

/// Scalars that stay on the device, each f32 [].
struct GradientClip {
  Tensor norm;
  Tensor factor;  ///< min(1, max_norm / (norm + 1e-6))
  Tensor skip;    ///< 1 if the norm or the loss is not finite, else 0.
};

/// Computes the clipping from a result of `sum_of_squares`. `max_norm` is positive, and infinite to clip
/// nothing. `loss` is f32 of one element, or absent. The norm is that of the gradients divided by
/// `loss_scale`.
GradientClip gradient_clip(const Tensor& squares, float max_norm, const Tensor& loss = {},
                           float loss_scale = 1);

}  // namespace weft::ops
