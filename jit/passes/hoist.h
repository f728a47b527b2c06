#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit {

/// Moves scalar arithmetic out of every loop that does not change its operands, the parallel loop
/// too. Tiles and loads stay, since they would hold a GPU's registers throughout the loop.
[[nodiscard]] ir::Kernel hoist_invariants(ir::Kernel kernel);

}  // namespace weft::jit
