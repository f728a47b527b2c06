// The arithmetic that losses are written in. Tensors are of any float dtype; the work is done in f32.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

enum class UnaryFunction : uint8_t { exp, log, sigmoid, log_sigmoid, is_positive };

/// function(x), in x's dtype. `is_positive` gives 1 or 0.
Tensor unary(UnaryFunction function, const Tensor& x);
/// dy · function'(x).
Tensor unary_backward(UnaryFunction function, const Tensor& dy, const Tensor& x);

/// a · b, of one shape, in a's dtype.
Tensor multiply(const Tensor& a, const Tensor& b);

/// f32 [S]: the sum of each segment of x [T]. `boundaries` (i32 [S + 1]) never falls, and runs from 0 to T.
Tensor segment_sum(const Tensor& x, const Tensor& boundaries);
/// Its backward: writes each of `values` [S] over its segment of `out` [T].
void fill_segments(const Tensor& values, const Tensor& boundaries, const Tensor& out);

}  // namespace weft::ops
