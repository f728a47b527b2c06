#include "weft/jit/cpu/arithmetic.h"

#include <absl/strings/str_cat.h>

#include <cstdint>

#include "weft/dsl/error.h"
#include "weft/dsl/fp8.h"
#include "weft/jit/cpu/math_functions.h"

namespace weft::jit::cpu {
namespace {

using ir::OpKind;

Reg half_to_float(Builder& b, const Reg& bits, DType half) {
  if (half == f16) return b.convert("fpext", b.convert("bitcast", bits, "half"), "float");
  return b.convert("bitcast", b.binary("shl", b.convert("zext", bits, "i32"), 16), "float");
}

Reg float_to_half(Builder& b, const Reg& value, DType half) {
  if (half == f16) return b.convert("bitcast", b.convert("fptrunc", value, "half"), "i16");
  const Reg bits = b.convert("bitcast", value, "i32");
  const Reg odd = b.binary("and", b.binary("lshr", bits, 16), 1);
  const Reg rounded = b.binary("add", b.binary("add", bits, 0x7FFF), odd);
  const Reg quiet = b.binary("or", bits, 0x400000);
  const Reg chosen = b.select(b.compare("fcmp uno", value, value), quiet, rounded);
  return b.convert("trunc", b.binary("lshr", chosen, 16), "i16");
}

// See dsl/fp8.h for these two.

Reg fp8_to_float(Builder& b, const Reg& bits, DType dtype) {
  const ir::Fp8Format format(dtype);
  const Reg wide = b.convert("zext", bits, "i16");
  const Reg field = b.binary("and", wide, ~ir::Fp8Format::kSign);
  const Reg is_nan = b.compare("icmp eq", field, integer(field.type, ir::Fp8Format::kNaN));
  const Reg magnitude =
      b.select(is_nan, integer(field.type, INT16_MAX), b.binary("shl", field, format.shift));
  const Reg sign = b.binary("shl", b.binary("xor", wide, field), 8);
  const Reg value = half_to_float(b, b.binary("or", sign, magnitude), f16);
  return b.binary("fmul", value, real(value.type, format.scale));
}

Reg float_to_fp8(Builder& b, const Reg& value, DType dtype) {
  const ir::Fp8Format format(dtype);
  const auto number = [&](double x) { return real(value.type, x); };
  const Reg magnitude = b.intrinsic("minnum", {b.intrinsic("fabs", {value}), number(format.largest)});
  const Reg normal = b.intrinsic("maxnum", {magnitude, number(format.smallest_normal)});
  const Reg power =
      b.convert("bitcast", b.binary("and", b.convert("bitcast", normal, "i32"), 0x7F800000), "float");
  const Reg addend = b.binary("fmul", power, number(format.rounder));
  const Reg rounded = b.binary("fsub", b.binary("fadd", magnitude, addend), addend);
  const Reg half = float_to_half(b, b.binary("fmul", rounded, number(1 / format.scale)), f16);
  const Reg field = b.convert("trunc", b.binary("lshr", half, format.shift), "i8");
  const Reg sign = b.convert("trunc", b.binary("lshr", b.convert("bitcast", value, "i32"), 31), "i8");
  const Reg is_nan = b.compare("fcmp uno", value, value);
  return b.binary("or", b.binary("shl", sign, 7),
                  b.select(is_nan, integer(field.type, ir::Fp8Format::kNaN), field));
}

Reg resize_integer(Builder& b, const Reg& value, DType from, DType to) {
  if (size_of(to) < size_of(from)) return b.convert("trunc", value, register_element(to));
  return b.convert(ir::is_signed(from) ? "sext" : "zext", value, register_element(to));
}

Reg comparison(Builder& b, OpKind kind, DType dtype, const Regs& x) {
  const std::string name = ir::info(kind).name;
  if (is_float(dtype)) return b.compare((kind == OpKind::ne ? "fcmp u" : "fcmp o") + name, x[0], x[1]);
  const char* order = ir::is_signed(dtype) ? "s" : "u";
  return b.compare(absl::StrCat("icmp ", ir::commutes(kind) ? "" : order, name), x[0], x[1]);
}

Reg float_arithmetic(Builder& b, OpKind kind, const Regs& x) {
  switch (kind) {
    case OpKind::neg: return b.emit(x[0].type, "fneg " + x[0].typed());
    case OpKind::abs: return b.intrinsic("fabs", x);
    case OpKind::floor: return b.intrinsic("floor", x);
    case OpKind::sqrt: return b.intrinsic("sqrt", x);
    case OpKind::rsqrt: return b.binary("fdiv", real(x[0].type, 1), b.intrinsic("sqrt", x));
    case OpKind::reciprocal: return b.binary("fdiv", real(x[0].type, 1), x[0]);
    case OpKind::exp: return exp(b, x[0]);
    case OpKind::exp2: return exp2(b, x[0]);
    case OpKind::log2: return log2(b, x[0]);
    case OpKind::sin: return sine(b, x[0], 0);
    case OpKind::cos: return sine(b, x[0], 1);
    case OpKind::tanh: return tanh(b, x[0]);
    case OpKind::erf: return erf(b, x[0]);
    case OpKind::log1p: return log1p(b, x[0]);
    case OpKind::expm1: return expm1(b, x[0]);
    case OpKind::round: return b.intrinsic("rint", x);
    case OpKind::pow: return pow(b, x[0], x[1]);
    case OpKind::fma: return b.intrinsic("fma", x);
    case OpKind::add: return b.binary("fadd contract", x[0], x[1]);
    case OpKind::sub: return b.binary("fsub contract", x[0], x[1]);
    case OpKind::mul: return b.binary("fmul contract", x[0], x[1]);
    case OpKind::div: return b.binary("fdiv", x[0], x[1]);
    case OpKind::min: return b.intrinsic("minnum", x);
    case OpKind::max: return b.intrinsic("maxnum", x);
    default: throw InternalError("CPU back end: not an operation on floats");
  }
}

/// Keeps from the processor the two divisors that can trap: 0 and -1.
Reg divide(Builder& b, OpKind kind, DType dtype, const Regs& x) {
  const Reg traps = ir::is_signed(dtype)
                        ? b.compare("icmp ule", b.binary("add", x[1], 1), integer(x[1].type, 1))
                        : b.compare("icmp eq", x[1], integer(x[1].type, 0));
  const Reg divisor = b.select(traps, integer(x[1].type, 1), x[1]);
  if (kind == OpKind::rem) return b.binary(ir::is_signed(dtype) ? "srem" : "urem", x[0], divisor);
  return b.select(traps, b.binary("mul", x[0], x[1]),
                  b.binary(ir::is_signed(dtype) ? "sdiv" : "udiv", x[0], divisor));
}

Reg integer_arithmetic(Builder& b, OpKind kind, DType dtype, const Regs& x) {
  const bool has_sign = ir::is_signed(dtype);
  const auto shift_count = [&] { return b.binary("and", x[1], 8 * size_of(dtype) - 1); };
  switch (kind) {
    case OpKind::neg: return b.binary("sub", integer(x[0].type, 0), x[0]);
    case OpKind::abs: return has_sign ? b.intrinsic("abs", {x[0], integer({"i1"}, 0)}) : x[0];
    case OpKind::add: return b.binary("add", x[0], x[1]);
    case OpKind::sub: return b.binary("sub", x[0], x[1]);
    case OpKind::mul: return b.binary("mul", x[0], x[1]);
    case OpKind::div:
    case OpKind::rem: return divide(b, kind, dtype, x);
    case OpKind::min: return b.intrinsic(has_sign ? "smin" : "umin", x);
    case OpKind::max: return b.intrinsic(has_sign ? "smax" : "umax", x);
    case OpKind::bit_and: return b.binary("and", x[0], x[1]);
    case OpKind::bit_or: return b.binary("or", x[0], x[1]);
    case OpKind::bit_xor: return b.binary("xor", x[0], x[1]);
    case OpKind::shl: return b.binary("shl", x[0], shift_count());
    case OpKind::shr: return b.binary(has_sign ? "ashr" : "lshr", x[0], shift_count());
    default: throw InternalError("CPU back end: not an operation on integers");
  }
}

}  // namespace

std::string memory_element(DType dtype) { return ir::info(dtype).llvm; }

std::string register_element(DType dtype) { return dtype == boolean ? "i1" : memory_element(dtype); }

Reg load_elements(Builder& b, DType dtype, int lanes, const Reg& pointer) {
  const Reg stored = b.load({memory_element(dtype), lanes}, pointer);
  return dtype == boolean ? cast(b, stored, u8, boolean) : stored;
}

void store_elements(Builder& b, DType dtype, const Reg& value, const Reg& pointer) {
  b.store(b.convert("zext", value, memory_element(dtype)), pointer);
}

Reg constant(DType dtype, ir::Word word) {
  if (dtype == f32) return {{"float"}, absl::StrCat("bitcast (i32 ", word, " to float)")};
  return integer({register_element(dtype)}, static_cast<int64_t>(ir::to_storage(word, dtype)));
}

Reg cast(Builder& b, const Reg& value, DType from, DType to) {
  if (from == to) return value;
  if (is_half(from)) return cast(b, half_to_float(b, value, from), f32, to);
  if (is_fp8(from)) return cast(b, fp8_to_float(b, value, from), f32, to);
  if (is_fp8(to)) return float_to_fp8(b, cast(b, value, from, f32), to);
  if (is_half(to)) return float_to_half(b, cast(b, value, from, f32), to);
  if (to == boolean) {
    return from == f32 ? b.compare("fcmp une", value, real(value.type, 0))
                       : b.compare("icmp ne", value, integer(value.type, 0));
  }
  if (to == f32) return b.convert(ir::is_signed(from) ? "sitofp" : "uitofp", value, "float");
  if (from != f32) return resize_integer(b, value, from, to);
  const DType wide = to == u32 || to == i64 ? i64 : i32;
  const Reg whole = b.convert("fptosi", value, register_element(wide));
  // Out of range, LLVM's result is poison, which could undo a later bounds check.
  return resize_integer(b, b.emit(whole.type, "freeze " + whole.typed()), wide, to);
}

Reg elementwise(Builder& b, OpKind kind, DType operand_type, DType result_type, const Regs& operands) {
  if (kind == OpKind::select) return b.select(operands[0], operands[1], operands[2]);
  if (kind == OpKind::cast) return cast(b, operands[0], operand_type, result_type);
  if (kind == OpKind::bitcast) {
    const Reg stored = b.convert("zext", operands[0], memory_element(operand_type));
    const bool narrows = result_type == boolean || size_of(result_type) < size_of(operand_type);
    return b.convert(narrows ? "trunc" : "bitcast", stored, register_element(result_type));
  }
  if (ir::is_comparison(kind)) return comparison(b, kind, operand_type, operands);
  return is_float(operand_type) ? float_arithmetic(b, kind, operands)
                                : integer_arithmetic(b, kind, operand_type, operands);
}

}  // namespace weft::jit::cpu
