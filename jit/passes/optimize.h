#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit {

/// The passes that every compiling back end starts with: folding, hoisting of loop-invariant scalars,
/// common subexpressions, and dead code.
[[nodiscard]] ir::Kernel optimize(ir::Kernel kernel);

}  // namespace weft::jit
