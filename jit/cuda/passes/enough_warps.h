#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit::cuda {

/// Gives a kernel that has the default number of warps more of them, if its largest tile would otherwise
/// crowd the registers. Kernels with a `dot` keep theirs, since the warps decide which instruction it takes.
[[nodiscard]] ir::Kernel with_enough_warps(ir::Kernel kernel);

}  // namespace weft::jit::cuda
