#pragma once

#include <functional>

#include "weft/dsl/ir.h"

namespace weft::jit {

/// Rewrites each `dot` of 8-bit operands that is not `native` as one of the float type `wide`, which holds
/// their values exactly.
[[nodiscard]] ir::Kernel widen_dots(ir::Kernel kernel, DType wide,
                                    const std::function<bool(const ir::Kernel&, const ir::Op&)>& native);

}  // namespace weft::jit
