#include "weft/dsl/functions.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {
namespace {

using ir::OpKind;

Tile on_floats(OpKind kind, const std::vector<Operand>& operands) {
  const Builder build(ir::info(kind).name, operands.front().location());
  const ir::Type type{f32, build.common_shape(operands)};
  ir::Values values;
  for (const Operand& operand : operands) values.push_back(build.value(operand, type));
  return build.tile(build.emit(kind, values, type));
}

/// Long multiplication with digits of 32 bits, of which the upper are signed.
Tile upper_64_bits(const Tile& a, const Tile& b) {
  const auto low = [](const Tile& x) { return x & 0xFFFFFFFF; };
  const auto high = [](const Tile& x) { return x >> 32; };
  const Tile first_row = high(a) * low(b) + low(high(low(a) * low(b)));
  const Tile second_row = low(a) * high(b) + low(first_row);
  return high(a) * high(b) + high(first_row) + high(second_row);
}

}  // namespace

Tile tanh(const Operand& x) { return on_floats(OpKind::tanh, {x}); }
Tile erf(const Operand& x) { return on_floats(OpKind::erf, {x}); }
Tile log1p(const Operand& x) { return on_floats(OpKind::log1p, {x}); }
Tile expm1(const Operand& x) { return on_floats(OpKind::expm1, {x}); }
Tile pow(const Operand& base, const Operand& exponent) { return on_floats(OpKind::pow, {base, exponent}); }
Tile round(const Operand& x) { return on_floats(OpKind::round, {x}); }
Tile ceil(const Operand& x) { return -floor(-Tile(x).to(f32)); }
Tile fma(const Operand& a, const Operand& b, const Operand& c) { return on_floats(OpKind::fma, {a, b, c}); }

Tile saturating_cast(const Operand& x, DType dtype) {
  const Tile value = Tile(x).to(widened(Tile(x).dtype()));
  if (dtype == boolean || is_fp8(dtype)) return value.to(dtype);
  if (is_float(dtype)) {
    const float largest = ir::info(dtype).largest;
    return where(is_nan(value), value, clamp(value, -largest, largest)).to(dtype);
  }
  const auto [lowest, highest] = ir::integer_range(dtype);
  if (value.dtype() != f32) {
    const auto [least, most] = ir::integer_range(value.dtype());
    return clamp(value, std::max(lowest, least), std::min(highest, most)).to(dtype);
  }
  // The highest value of a wide integer is no f32, so the ends are chosen after the cast.
  return where(value <= lowest, full({}, lowest, dtype),
               where(value >= highest, full({}, highest, dtype), where(is_nan(value), 0, value).to(dtype)));
}

Tile mul_high(const Operand& a, const Operand& b) {
  const Builder build("mul_high", a.location());
  const DType dtype = build.promote({a, b});
  if (dtype == f32) {
    build.refuse(absl::StrCat("got ", to_string(build.type(a)), " and ", to_string(build.type(b)),
                              ", needs integers"));
  }
  const Tile left = build.tile(build.value(a, dtype)).to(i64);
  const Tile right = build.tile(build.value(b, dtype)).to(i64);
  return dtype == i64 ? upper_64_bits(left, right) : (left * right >> 32).to(dtype);
}

}  // namespace weft::dsl
