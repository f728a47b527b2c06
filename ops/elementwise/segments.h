#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// f32 [S]: the sum of each segment of x [T]. `boundaries` (i32 [S + 1]) never falls, and runs from 0 to T.
Tensor segment_sum(const Tensor& x, const Tensor& boundaries);
/// Its backward: writes each of `values` [S] over its segment of `out` [T].
void fill_segments(const Tensor& values, const Tensor& boundaries, const Tensor& out);

}  // namespace weft::ops
