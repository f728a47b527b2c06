// Arithmetic on float tensors of one shape, with any strides. It is done in f32 and rounded once.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// a + b, in a's dtype.
Tensor add(const Tensor& a, const Tensor& b);

/// Stores or adds `x` into a tensor of any float dtype.
void add_into(const Tensor& x, const Destination& out);

/// factor · x, in x's dtype.
Tensor scale(const Tensor& x, float factor);
/// The same, with a factor that stays on the device: f32, of one element.
Tensor scale(const Tensor& x, const Tensor& factor);

}  // namespace weft::ops
