// Elementwise functions that several kernels share.
#pragma once

#include "weft/dsl/functions.h"
#include "weft/dsl/math.h"

namespace weft::ops {

/// log(1 + eˣ)
inline dsl::Tile softplus(const dsl::Tile& x) { return maximum(x, 0.0F) + log1p(exp(-abs(x))); }

/// A norm's 1/√x. Its error scales a whole row, so only halves take a GPU's approximation.
inline dsl::Tile rsqrt_for(DType rows, const dsl::Tile& x) { return is_half(rows) ? rsqrt(x) : 1 / sqrt(x); }

}  // namespace weft::ops
