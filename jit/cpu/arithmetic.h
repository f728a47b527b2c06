// The elementwise operations of dsl/evaluate.h, on registers of any number of lanes.
#pragma once

#include <string>

#include "weft/dsl/evaluate.h"
#include "weft/jit/cpu/builder.h"

namespace weft::jit::cpu {

/// In a register a boolean is an i1, and a float narrower than f32 is its bits.
std::string register_element(DType dtype);
std::string memory_element(DType dtype);

Reg load_elements(Builder& b, DType dtype, int lanes, const Reg& pointer);
void store_elements(Builder& b, DType dtype, const Reg& value, const Reg& pointer);

Reg constant(DType dtype, ir::Word word);
Reg cast(Builder& b, const Reg& value, DType from, DType to);

/// `operand_type` is the type of the last operand.
Reg elementwise(Builder& b, ir::OpKind kind, DType operand_type, DType result_type, const Regs& operands);

}  // namespace weft::jit::cpu
