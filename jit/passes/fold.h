#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit {

/// Evaluates constants, applies exact algebraic identities, shortens chains of casts and
/// rearrangements, and inlines branches on constants. A tile of one repeated value becomes the
/// broadcast of a scalar. Leaves dead code behind.
[[nodiscard]] ir::Kernel fold(ir::Kernel kernel);

}  // namespace weft::jit
