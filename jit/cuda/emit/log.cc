// Room in a kernel's log. One thread takes it, and tells the rest of its team where it starts.
#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {

Registers emit_reserve(Emitter& e, const ir::Op& op) {
  const std::string start = "*shared_array<i64>(scratch)";
  e.need_scratch(sizeof(int64_t));
  e.synchronize();
  e.out.line("if (tid == 0) ", start, " = atomicAdd(reinterpret_cast<u64*>(p", e.kernel.log_parameter(),
             ".data), u64(", op.attributes[0], "));");
  e.synchronize();
  return e.define(i64, 1, start);
}

}  // namespace weft::jit::cuda
