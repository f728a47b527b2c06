// `dot` for an A of a few rows, as in generation. Each element of B is then used only a few times, so packing
// it would cost more than the arithmetic. Instead, vectors run along K, and B is read where it lies.
#pragma once

#include "weft/jit/cpu/frame.h"

namespace weft::jit::cpu {

/// Whether A has few rows, and the columns of B lie contiguous in memory.
bool suits_inner_products(const Frame& frame, const ir::Op& dot);

void emit_inner_products(Frame& frame, const ir::Op& dot);

}  // namespace weft::jit::cpu
