// Differentiable arithmetic for writing losses. Operands are floats of one shape, and results have the first
// one's dtype. `add` and `scale` come with it.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/nn/elementwise.h"  // IWYU pragma: export

namespace weft::nn {

Variable add(const Variable& x, float constant);
Variable subtract(const Variable& a, const Variable& b);
Variable multiply(const Variable& a, const Variable& b);

Variable exp(const Variable& x);
Variable log(const Variable& x);
Variable sigmoid(const Variable& x);
/// log(sigmoid(x)), which stays finite for a large negative x.
Variable log_sigmoid(const Variable& x);

/// f32 [S]: the sum of each segment of x [T]. The S + 1 `boundaries` never fall, and run from 0 to T, as
/// those of a `PackedLayout`'s documents do.
Variable segment_sum(const Variable& x, const std::vector<int64_t>& boundaries);

}  // namespace weft::nn
