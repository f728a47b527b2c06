// Operations that each thread does on its own registers.
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "weft/dsl/evaluate.h"
#include "weft/dsl/printer.h"
#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {
namespace {

using ir::OpKind;

bool is_narrow_float(DType dtype) { return is_float(dtype) && dtype != f32; }

std::string literal(ir::Word word, DType dtype) {
  const float real = ir::to_float(word);
  if (is_narrow_float(dtype)) return absl::StrFormat("%s(%#x)", c_type(dtype), ir::to_storage(word, dtype));
  if (dtype == f32) {
    return std::isfinite(real) ? absl::StrFormat("(%#.9gf)", real)
                               : absl::StrFormat("__uint_as_float(%#xu)", word);
  }
  if (dtype == i32 && word >= 0) return StrCat(word);
  return absl::StrFormat("%s(%#xull)", c_type(dtype), static_cast<uint64_t>(word));
}

/// To anything but another narrow float: see `emit_pairs`.
std::string cast(const std::string& x, DType from, DType to) {
  if (from == to) return x;
  if (is_narrow_float(from)) return cast(StrCat("from_", to_string(from), "(", x, ")"), f32, to);
  if (to == boolean) return StrCat(x, " != 0");
  return StrCat(c_type(to), "(", from == f32 && size_of(to) < 4 ? StrCat("i32(", x, ")") : x, ")");
}

const char* operator_symbol(OpKind kind) {
  switch (kind) {
    case OpKind::add: return " + ";
    case OpKind::sub: return " - ";
    case OpKind::mul: return " * ";
    case OpKind::div: return " / ";
    case OpKind::rem: return " % ";
    case OpKind::bit_and: return " & ";
    case OpKind::bit_or: return " | ";
    case OpKind::bit_xor: return " ^ ";
    case OpKind::shl: return " << ";
    case OpKind::shr: return " >> ";
    case OpKind::eq: return " == ";
    case OpKind::ne: return " != ";
    case OpKind::lt: return " < ";
    case OpKind::le: return " <= ";
    default: return nullptr;
  }
}

std::string elementwise(OpKind kind, DType from, DType to, const std::vector<std::string>& x) {
  // Signed overflow is undefined in C++, and wraps in the IR.
  const std::string wrapping = from == i32 ? "u32" : from == i64 ? "u64" : "";
  const auto wrapped = [&](const std::string& value) {
    return wrapping.empty() ? value : StrCat(wrapping, "(", value, ")");
  };
  switch (kind) {
    case OpKind::select: return StrCat(x[0], " ? ", x[1], " : ", x[2]);
    case OpKind::cast: return cast(x[0], from, to);
    case OpKind::bitcast: return StrCat("from_bits<", c_type(to), ">(to_bits(", x[0], "))");
    case OpKind::neg: return StrCat("-", wrapped(x[0]));
    case OpKind::abs:
      return from == f32 ? StrCat("fabsf(", x[0], ")") : StrCat(x[0], " < 0 ? -", wrapped(x[0]), " : ", x[0]);
    case OpKind::floor:
    case OpKind::sqrt:
    case OpKind::log2:
    case OpKind::sin:
    case OpKind::cos:
    case OpKind::tanh:
    case OpKind::erf:
    case OpKind::log1p:
    case OpKind::expm1:
    case OpKind::pow:
    case OpKind::fma: return StrCat(to_string(kind), "f(", absl::StrJoin(x, ", "), ")");
    case OpKind::round: return StrCat("rintf(", x[0], ")");
    case OpKind::min:
    case OpKind::max:
      return StrCat(from == f32 ? StrCat("f", to_string(kind), "f") : to_string(kind), "(", x[0], ", ", x[1],
                    ")");
    case OpKind::add:
    case OpKind::sub:
    case OpKind::mul: return StrCat(wrapped(x[0]), operator_symbol(kind), wrapped(x[1]));
    case OpKind::shl:
    case OpKind::shr:
      return StrCat(kind == OpKind::shl ? wrapped(x[0]) : x[0], operator_symbol(kind), "(", x[1], " & ",
                    8 * size_of(from) - 1, ")");
    default: break;
  }
  if (const char* symbol = operator_symbol(kind)) return StrCat(x[0], symbol, x[1]);
  return StrCat("fast_", to_string(kind), "(", x[0], ")");
}

/// Whether one instruction gives two of the results, in the word that a store or a dot wants.
bool gives_pairs(const ir::Op& op, DType to) {
  return is_narrow_float(to) && (op.kind == OpKind::cast || ir::has_half_form(op.kind));
}

Registers emit_pairs(Emitter& e, const ir::Op& op, const Layout& layout) {
  const DType from = e.type(op.operands[0]).dtype;
  const DType to = e.type(op.result()).dtype;
  const int count = layout.register_count();
  const BitMap order = layout.packing_order();
  const auto pair = [&](size_t operand, DType as) {
    const Registers source = e.operand(op, operand, layout).renumbered(order);
    return StrCat(cast(source["i"], from, as), ", ", count > 1 ? cast(source["(i + 1)"], from, as) : "0");
  };
  const std::string word = op.kind == OpKind::cast ? StrCat("pack_", to_string(to), "(", pair(0, f32), ")")
                                                   : StrCat(to_string(op.kind), "_f16(pack(", pair(0, f16),
                                                            "), pack(", pair(1, f16), "))");
  if (count == 1) return e.define(to, 1, word);
  Registers result = e.declare(to, count);
  e.out.line(Source::unrolled("i", count, 2), " unpack(", result.name, " + i, ", word, ");");
  return result.renumbered(invert(order, ir::log2_of(count)));
}

/// If `op` is `x & a | b` on a tile of words and two constants, its `&`. The assembler would leave those two
/// instructions.
const ir::Op* masking_of(const Emitter& e, const ir::Op& op, const Layout& layout) {
  const auto applies_constant = [&](const ir::Op* step, OpKind kind) {
    return step != nullptr && step->kind == kind && e.facts[step->operands[1]].constant.has_value();
  };
  if (!applies_constant(&op, OpKind::bit_or) || layout.bits == 0 || size_of(e.type(op.result()).dtype) != 4)
    return nullptr;
  const ir::Op* inner = e.definitions[op.operands[0]];
  return applies_constant(inner, OpKind::bit_and) && std::ranges::count(e.layouts.of(*inner), layout) > 0
             ? inner
             : nullptr;
}

Registers emit_elementwise(Emitter& e, const ir::Op& op, const Layout& layout) {
  const DType to = e.type(op.result()).dtype;
  if (gives_pairs(op, to)) return emit_pairs(e, op, layout);
  if (const ir::Op* masking = masking_of(e, op, layout)) {
    return e.define(to, layout.register_count(),
                    StrCat("and_or(", e.operand(*masking, 0, layout)["i"], ", ",
                           e.operand(*masking, 1, layout)["i"], ", ", e.operand(op, 1, layout)["i"], ")"));
  }
  std::vector<std::string> operands;
  for (size_t i = 0; i < op.operands.size(); ++i) operands.push_back(e.operand(op, i, layout)["i"]);
  constexpr int kWorthAReciprocal = 8;
  if (op.kind == OpKind::div && to == f32 && layout.register_count() >= kWorthAReciprocal &&
      !e.operand(op, 1, layout).is_array) {
    Registers quotients = e.define(to, layout.register_count(), operands[0]);
    e.out.line("divide_all(", quotients.name, ", ", operands[1], ");");
    return quotients;
  }
  return e.define(to, layout.register_count(),
                  elementwise(op.kind, e.type(op.operands.back()).dtype, to, operands));
}

/// No value moves: the operand's layout was chosen so that only the registers' numbers change.
Registers emit_rearrangement(Emitter& e, const ir::Op& op, const Layout& layout) {
  Registers view = e.operand(op, 0, layout);
  if (op.kind != OpKind::concat) return view;

  const BitMap axis = axis_bits(e.type(op.result()).shape, op.attribute(0));
  return e.define(
      e.type(op.result()).dtype, layout.register_count(),
      StrCat(Emitter::coordinate(layout, "i", axis), " < ", e.type(op.operands[0]).shape[op.attribute(0)],
             " ? ", view["i"], " : ", e.operand(op, 1, layout)["i"]));
}

}  // namespace

Registers emit_value(Emitter& e, const ir::Op& op, const Layout& layout) {
  const DType dtype = e.type(op.result()).dtype;
  switch (op.kind) {
    case OpKind::constant: return {literal(op.attributes[0], dtype)};
    case OpKind::argument: return {StrCat("p", op.attribute(0))};
    case OpKind::size: return {StrCat(c_type(dtype), "(p", op.attribute(0), ".size[", op.attribute(1), "])")};
    case OpKind::iota:
      return e.define(i32, layout.register_count(),
                      Emitter::coordinate(layout, "i", identity_bits(layout.bits)));
    default:
      return ir::is_elementwise(op.kind) ? emit_elementwise(e, op, layout)
                                         : emit_rearrangement(e, op, layout);
  }
}

}  // namespace weft::jit::cuda
