#pragma once

#include "weft/jit/cpu/frame.h"

namespace weft::jit::cpu {

void emit_reduce(Frame& frame, const ir::Op& op);
void emit_scan(Frame& frame, const ir::Op& op);
void emit_histogram(Frame& frame, const ir::Op& op);

}  // namespace weft::jit::cpu
