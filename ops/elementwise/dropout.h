#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Zeroes each element of a float matrix with probability `rate`, in [0,1), and divides the others by
/// 1 − rate. The mask depends on x's shape and on `seed` (i64 [1]) alone, so this is its own backward.
Tensor dropout(const Tensor& x, float rate, const Tensor& seed);

/// Adds 1 to such a seed, on the device.
void advance_seed(const Tensor& seed);

}  // namespace weft::ops
