#pragma once

#include "weft/dsl/ir.h"
#include "weft/jit/cpu/builder.h"

namespace weft::jit::cpu {

/// Applies the atomic operation `op` to one element, and gives what that was. Only a compare-and-swap reads
/// `expected`.
Reg update_atomically(Builder& b, const ir::Op& op, DType dtype, const Reg& address, const Reg& operand,
                      const Reg& expected);

}  // namespace weft::jit::cpu
