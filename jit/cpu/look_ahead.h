#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit::cpu {

/// Whether `region` itself holds a `dot`, rather than a region nested in it.
bool has_own_dot(const ir::Region& region);

/// Starts each loop body that has its own `dot` with a `send` for each tile that the thread will load or
/// store after it, up to the end of the next such body: in the next iteration, or else in the epilogue
/// and the next instance. The dots then hide the time that those tiles take to reach the cache.
///
/// A `send` here is only a hint, and may name a view of any kind. Its attribute is the tile that the
/// foreseen operation reads or writes. Tiles whose place is not yet known are left out.
[[nodiscard]] ir::Kernel look_ahead(ir::Kernel kernel);

}  // namespace weft::jit::cpu
