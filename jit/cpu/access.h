#pragma once

#include "weft/jit/cpu/frame.h"

namespace weft::jit::cpu {

/// Writes a load, a store or an atomic update. Whole rows inside the view are read and written where
/// they lie; only rows that cross its edge go through the arena.
void emit_access(Frame& frame, const ir::Op& op);

/// Queues the rows that a `send` from `look_ahead` names, for prefetching.
void emit_send(Frame& frame, const ir::Op& op);

}  // namespace weft::jit::cpu
