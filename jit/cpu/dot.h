#pragma once

#include "weft/jit/cpu/frame.h"

namespace weft::jit::cpu {

/// Brings a dot's operands into the forms that the micro-kernel reads, and calls it. A is read
/// where it lies if it can be. B is packed, and if it comes straight from an `in` parameter, a thread's
/// next instances find it packed.
void emit_dot(Frame& frame, const ir::Op& op);

}  // namespace weft::jit::cpu
