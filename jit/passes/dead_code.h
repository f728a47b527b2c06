#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit {

/// Keeps the parallel loop, the operations that write memory, every `receive`, and what those need.
/// Unneeded values that loops carry and branches yield go too. Values keep their numbers.
[[nodiscard]] ir::Kernel remove_dead_code(ir::Kernel kernel);

}  // namespace weft::jit
