#pragma once

#include "weft/dsl/ir.h"

namespace weft::ir {

/// Throws InternalError unless `kernel` obeys the rules written in ir.h.
void verify(const Kernel& kernel);

}  // namespace weft::ir
