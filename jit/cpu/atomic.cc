#include "weft/jit/cpu/atomic.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/printer.h"
#include "weft/jit/cpu/arithmetic.h"

namespace weft::jit::cpu {
namespace {

using ir::Update;

const char* llvm_ordering(const ir::Op& op) {
  if (op.orders(ir::kAcquire)) return op.orders(ir::kRelease) ? "acq_rel" : "acquire";
  return op.orders(ir::kRelease) ? "release" : "monotonic";
}

/// On integers. Gives the old element.
Reg compare_exchange(Builder& b, const ir::Op& op, const Reg& address, const Reg& expected,
                     const Reg& desired) {
  const Reg outcome =
      b.emit({absl::StrCat("{", desired.type.element, ", i1}")},
             absl::StrCat("cmpxchg ", address.typed(), ", ", expected.typed(), ", ", desired.typed(), " ",
                          llvm_ordering(op), op.orders(ir::kAcquire) ? " acquire" : " monotonic"));
  return b.emit(desired.type, absl::StrCat("extractvalue ", outcome.typed(), ", 0"));
}

/// Registers hold halves as their bits, and the sum has to round as a cast does.
Reg add_to_half(Builder& b, const ir::Op& op, DType half, const Reg& address, const Reg& addend) {
  const Builder::Variable guess = b.variable(
      b.emit(addend.type, absl::StrCat("load atomic i16, ", address.typed(), " monotonic, align 2")));
  b.do_while([&] {
    const Reg seen = b.get(guess);
    const Reg sum = b.binary("fadd", cast(b, seen, half, f32), cast(b, addend, half, f32));
    const Reg old = compare_exchange(b, op, address, seen, cast(b, sum, f32, half));
    b.set(guess, old);
    return b.compare("icmp ne", old, seen);
  });
  return b.get(guess);
}

std::string llvm_operation(Update update, DType dtype) {
  if (update == Update::exchange) return "xchg";
  const bool is_unsigned = dtype == u32 && (update == Update::min || update == Update::max);
  return (dtype == f32 ? "f" : is_unsigned ? "u" : "") + to_string(*combiner_of(update));
}

}  // namespace

Reg update_atomically(Builder& b, const ir::Op& op, DType dtype, const Reg& address, const Reg& operand,
                      const Reg& expected) {
  if (is_half(dtype)) return add_to_half(b, op, dtype, address, operand);
  if (op.update() != Update::compare_exchange) {
    return b.emit(operand.type, absl::StrCat("atomicrmw ", llvm_operation(op.update(), dtype), " ",
                                             address.typed(), ", ", operand.typed(), " ", llvm_ordering(op)));
  }
  const std::string bits = absl::StrCat("i", ir::info(dtype).bits);
  const Reg expected_bits = b.convert("bitcast", expected, bits);
  const Reg old = compare_exchange(b, op, address, expected_bits, b.convert("bitcast", operand, bits));
  return b.convert("bitcast", old, operand.type.element);
}

}  // namespace weft::jit::cpu
