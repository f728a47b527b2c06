#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit {

/// Replaces an operation by an equal one that has already run. Loads merge only if they read an `in`
/// parameter in one region, so that each keeps its place in a pipeline.
[[nodiscard]] ir::Kernel merge_common_subexpressions(ir::Kernel kernel);

}  // namespace weft::jit
