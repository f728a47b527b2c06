#pragma once

#include <functional>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/dsl/tile.h"

namespace weft::dsl {

/// Runs `body` once and returns what it recorded, verified. The body makes its views and scalars
/// from parameter numbers: `In(0)`, `scalar_argument(1)`. Throws TraceError.
ir::Kernel trace(std::vector<ir::Parameter> parameters, DType index_type, const std::function<void()>& body);

Scalar scalar_argument(int parameter);

}  // namespace weft::dsl
