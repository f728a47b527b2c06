#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit::cuda {

/// Rewrites `(a + b).to(f16)` on f16 tiles as one addition in f16, of which a GPU does two in an instruction,
/// and likewise for - and *. The bits are the same: f32 has so many more that rounding twice changes nothing.
/// A `dot` of halves that `where(mask, t, 0)` has widened goes back to halves, and so to the tensor cores.
[[nodiscard]] ir::Kernel narrow_arithmetic(ir::Kernel kernel);

}  // namespace weft::jit::cuda
