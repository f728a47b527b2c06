#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit::cuda {

/// Moves the scalar work that only an epilogue needs, such as the divisions that place a tile, to just
/// after the product loop before it. The loop's last products are still running then, so it costs nothing.
[[nodiscard]] ir::Kernel hide_scalar_work(ir::Kernel kernel);

}  // namespace weft::jit::cuda
