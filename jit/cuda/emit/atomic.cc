// Atomic updates that give the old element, and those for which the prelude has no function. ordering.h
// explains the fences.
#include "weft/dsl/printer.h"
#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {
namespace {

using ir::Update;

/// PTX's operation and type, as in "add.s32". It is empty if the target has no such instruction.
std::string atomic_instruction(Update update, DType dtype, const Features& features) {
  const int bits = ir::info(dtype).bits;
  switch (update) {
    case Update::add:
      if (dtype == bf16 && !features.bf16_atomics) return "";
      return is_float(dtype) ? StrCat(is_half(dtype) ? "add.noftz." : "add.", to_string(dtype))
                             : StrCat("add.u", bits);
    case Update::min:
    case Update::max:
      return is_float(dtype) ? "" : StrCat(to_string(*combiner_of(update)), dtype == u32 ? ".u" : ".s", bits);
    case Update::bit_and:
    case Update::bit_or:
    case Update::bit_xor: return StrCat(to_string(*combiner_of(update)), ".b", bits);
    case Update::exchange: return StrCat("exch.b", bits);
    case Update::compare_exchange: break;
  }
  return StrCat("cas.b", bits);
}

/// A statement that leaves the bits which the element had in `old`. The operands are bits too.
std::string atomic_statement(const std::string& instruction, DType dtype,
                             const std::vector<std::string>& operands) {
  const char* kind = size_of(dtype) == 2 ? "h" : size_of(dtype) == 4 ? "r" : "l";
  std::string places;
  std::string inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    absl::StrAppend(&places, ", %", i + 2);
    absl::StrAppend(&inputs, ", \"", kind, "\"(Bits(", operands[i], "))");
  }
  return StrCat("asm volatile(\"atom.relaxed.gpu.", instruction, " %0, [%1]", places, ";\" : \"=", kind,
                "\"(old) : \"l\"(to)", inputs, " : \"memory\");");
}

/// Defines `T function(T* to, T x, T expected)`, which is relaxed and gives the old element.
std::string atomic_function(Emitter& e, const ir::Op& op) {
  const Update update = op.update();
  const DType dtype = e.kernel.parameter(op).dtype;
  const Features& features = e.block.target.features;
  const std::string type = c_type(dtype);
  const std::string name = StrCat("fetch_update", op.attribute(0), "_", to_string(dtype));
  Source out;
  {
    const auto function =
        out.block("DEVICE ", type, " ", name, "(", type, "* to, ", type, " x, ", type, " expected)");
    out.line("using Bits = u", ir::info(dtype).bits, ";");
    const std::string instruction = atomic_instruction(update, dtype, features);
    if (instruction.empty()) {
      out.line("Bits old = *reinterpret_cast<volatile Bits*>(to), seen;");
      const std::string next =
          dtype == bf16 ? "pack_bf16(from_bf16(seen) + from_bf16(x), 0)"
                        : StrCat("to_bits(f", to_string(*combiner_of(update)), "f(from_bits<f32>(seen), x))");
      {
        const auto retry = out.block("do");
        out.line("seen = old;");
        out.line(atomic_statement(atomic_instruction(Update::compare_exchange, dtype, features), dtype,
                                  {"seen", next}));
      }
      out.line("while (old != seen);");
    } else {
      out.line("Bits old;");
      out.line(update == Update::compare_exchange
                   ? atomic_statement(instruction, dtype, {"to_bits(expected)", "to_bits(x)"})
                   : atomic_statement(instruction, dtype, {"to_bits(x)"}));
    }
    out.line("return from_bits<", type, ">(old);");
  }
  e.block.functions[name] = out.text();
  return name;
}

/// Gives the threads that hold copies what the first of them holds.
void share_with_copies(Emitter& e, DType dtype, const Registers& registers, const Layout& layout) {
  const std::string cell = StrCat("shared_array<", c_type(dtype), ">(scratch)[",
                                  Emitter::coordinate(layout, "i", identity_bits(layout.bits)), "]");
  const std::string each = Source::unrolled("i", layout.register_count());
  e.need_scratch(size_of(dtype) << layout.bits);
  e.synchronize();
  e.out.line("if (!(tid & ", layout.copy_mask(), ")) ", each, " ", cell, " = ", registers["i"], ";");
  e.synchronize();
  e.out.line(each, " ", registers["i"], " = ", cell, ";");
}

}  // namespace

std::string atomic_call(Emitter& e, const ir::Op& op, const Layout& layout) {
  const DType dtype = e.kernel.parameter(op).dtype;
  const std::string operand = e.operand(op, 0, layout)["i"];
  if (op.results.empty() && (is_integer(dtype) || (dtype == f32 && op.update() == Update::add)))
    return StrCat("atomic_", to_string(*combiner_of(op.update())), "(address, ", operand, ")");
  const bool compares = op.update() == Update::compare_exchange;
  return StrCat(atomic_function(e, op), "(address, ", operand, ", ",
                compares ? e.operand(op, op.operands.size() - 1, layout)["i"] : "0", ")");
}

Registers emit_fetching_atomic(Emitter& e, const ir::Op& op, const Layout& layout) {
  constexpr const char* kFence = R"(asm volatile("fence.acq_rel.gpu;" ::: "memory");)";
  const DType dtype = e.type(op.result()).dtype;
  if (op.orders(ir::kRelease)) e.synchronize();
  keep_program_order(e, op);
  Registers old = e.define(dtype, layout.register_count(), "0");
  {
    const auto first_copy = e.out.block("if (!(tid & ", layout.copy_mask(), "))");
    if (op.orders(ir::kRelease)) e.out.line(kFence);
    {
      const auto loop = e.out.block(Source::unrolled("i", layout.register_count()));
      emit_address(e, op, layout);
      e.out.line("if (inside) ", old["i"], " = ", atomic_call(e, op, layout), ";");
    }
    if (op.orders(ir::kAcquire)) e.out.line(kFence);
  }
  if (layout.copy_mask() != 0 && e.uses[op.result()] > 0) {
    share_with_copies(e, dtype, old, layout);
  } else if (op.orders(ir::kAcquire)) {
    e.synchronize();
  }
  return old;
}

}  // namespace weft::jit::cuda
