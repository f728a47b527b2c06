// Loads, stores and atomics that each thread issues for its own elements.
#include <algorithm>

#include "weft/jit/cuda/emit/emitter.h"
#include "weft/jit/cuda/passes/access.h"
#include "weft/jit/cuda/remarks.h"

namespace weft::jit::cuda {
namespace {

using Kind = ir::Access::Kind;

bool is_in_loop(const ir::Kernel& kernel, const ir::Op& op) {
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Op& loop) {
    if (loop.kind != ir::OpKind::for_loop) return;
    for (const ir::Op& nested : loop.regions[0].ops) found = found || &nested == &op;
  });
  return found;
}

}  // namespace

int piece_length(Emitter& e, const ir::Op& op, const Layout& layout) {
  const int length = std::min(vector_length(e.kernel, e.facts, op), layout.run_length());
  if (const auto remark = narrow_access(e.kernel, e.facts, op, layout, length))
    add_once(e.block.remarks, *remark);
  return length;
}

void keep_program_order(Emitter& e, const ir::Op& op) {
  const int parameter = op.access.parameter;
  if (e.kernel.parameter(op).kind != ir::Parameter::Kind::in_out) return;
  const bool writes = op.writes_view();
  if (e.unordered_writes.contains(parameter) || (writes && e.unordered_reads.contains(parameter)))
    e.synchronize();
  (writes ? e.unordered_writes : e.unordered_reads).insert(parameter);
}

void emit_address(Emitter& e, const ir::Op& op, const Layout& layout) {
  const std::string view = StrCat("p", op.access.parameter);
  const std::string index_type = e.kernel.index_type == i32 ? "u32" : "u64";
  std::string address = view + ".data";
  std::string inside = "true";
  std::vector<std::string> gathers;
  for (int d = 0; d < std::ssize(op.access.dimensions); ++d) {
    const auto& [kind, axis, windowed] = op.access.dimensions[d];
    // A thread's start and a register's constant distance from it stay apart, so that the first is
    // computed once and the second can become an instruction's immediate offset.
    std::string start = StrCat(index_type, "(", e.operand(op, 1 + 3 * d, layout)["i"], ")");
    std::string distance = "0";
    if (kind == Kind::span) {
      const BitMap bits = axis_bits(e.type(op.accessed()).shape, axis);
      start = plus(start, moved("tid", compose(layout.threads, bits)));
      distance = moved("i", compose(layout.registers(), bits));
    }
    e.out.line("const ", index_type, " at", d, " = ", start, ";");
    inside += StrCat(" & (", plus(StrCat("at", d), distance), " < ", index_type, "(",
                     e.scalar(op.window_size(d)), "))");
    const std::string first = plus(StrCat("at", d), windowed ? e.scalar(op.window_begin(d)) : "0");
    const bool strided = d != e.kernel.parameter(op).unit_dimension;
    if (kind == Kind::gather && strided && e.kernel.index_type == i32) {
      gathers.push_back(StrCat(first, ", ", view, ".stride[", d, "]"));
      continue;
    }
    const std::string stride = strided ? StrCat(" * ", view, ".stride[", d, "]") : "";
    address += StrCat(" + i64(", c_type(e.kernel.index_type), "(", first, "))", stride);
    if (distance != "0") address += StrCat(" + ", distance, stride);
  }
  for (const std::string& step : gathers) address = StrCat("advanced(", address, ", ", step, ")");
  e.out.line("const bool inside = ", inside, ";");
  e.out.line("auto* const address = ", address, ";");
}

Registers emit_load(Emitter& e, const ir::Op& op, const Layout& layout) {
  keep_program_order(e, op);
  const ir::Parameter& parameter = e.kernel.parameter(op);
  const int length = piece_length(e, op, layout);
  Registers result = e.declare(parameter.dtype, layout.register_count());
  const auto loop = e.out.block(Source::unrolled("i", layout.register_count(), length));
  emit_address(e, op, layout);
  e.out.line("load<", length, ", ", parameter.kind == ir::Parameter::Kind::in ? "true" : "false", ">(&",
             result["i"], ", address, inside, ", e.scalar(op.operands[0]), ");");
  if (e.is_producer && is_in_loop(e.kernel, op)) e.out.line("if (i == 0) prefetch_beyond(address);");
  return result;
}

void emit_write(Emitter& e, const ir::Op& op, const Layout& layout) {
  if (const int rounds = tma_write_rounds(e, op, layout)) return emit_tma_write(e, op, layout, 0, rounds);
  keep_program_order(e, op);
  const Registers data = e.operand(op, 0, layout);
  const std::string wanted =
      layout.copy_mask() == 0 ? "inside" : StrCat("inside & !(tid & ", layout.copy_mask(), ")");
  const int length = op.kind == ir::OpKind::store ? piece_length(e, op, layout) : 1;
  const auto loop = e.out.block(Source::unrolled("i", layout.register_count(), length));
  emit_address(e, op, layout);
  if (op.kind == ir::OpKind::atomic) {
    e.out.line("if (", wanted, ") ", atomic_call(e, op, layout), ";");
    return;
  }
  e.out.line(c_type(e.kernel.parameter(op).dtype), " piece[", length, "];");
  e.out.line(Source::unrolled("j", length), " piece[j] = ", data["(i + j)"], ";");
  e.out.line("store(address, piece, ", wanted, ");");
}

}  // namespace weft::jit::cuda
