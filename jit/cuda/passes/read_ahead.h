#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit::cuda {

/// In pipelined loops, reads an index that another load needs one iteration early, so that the producer
/// never waits for it. That takes indices in `In` views, at places that follow from the counter alone.
[[nodiscard]] ir::Kernel read_indices_ahead(ir::Kernel kernel);

}  // namespace weft::jit::cuda
