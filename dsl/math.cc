#include "weft/dsl/math.h"

#include <absl/strings/str_cat.h>

#include <numbers>

#include "weft/dsl/builder.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {
namespace {

using ir::Domain;
using ir::OpKind;

Tile unary(const char* name, OpKind kind, const Operand& x) {
  const Builder build(name, x.location());
  const ir::Value value = build.value(x, ir::info(kind).domain == Domain::floats ? f32 : build.promote({x}));
  return build.tile(build.emit(kind, {value}, build.type(value)));
}

Tile binary(const char* name, OpKind kind, const Operand& a, const Operand& b) {
  const Builder build(name, a.location());
  const Domain domain = ir::info(kind).domain;
  const bool logical =
      domain == Domain::bits && build.type(a).dtype == boolean && build.type(b).dtype == boolean;
  const ir::Type type{logical ? boolean : build.promote({a, b}), build.common_shape({a, b})};
  if (domain != Domain::numbers && type.dtype == f32) {
    build.refuse(absl::StrCat("got ", to_string(build.type(a)), " and ", to_string(build.type(b)),
                              ", needs integers"));
  }
  const ir::Value left = build.value(a, type);
  const ir::Value right = build.value(b, type);
  return build.tile(
      build.emit(kind, {left, right}, {ir::is_comparison(kind) ? boolean : type.dtype, type.shape}));
}

/// The products of `count` matrices from `first` on.
Tile batched_dot(const Tile& a, const Tile& b, const Operand& accumulator, Precision precision, int64_t first,
                 int64_t count) {
  if (count > 1) {
    const Tile lower = batched_dot(a, b, accumulator, precision, first, count / 2);
    return concat(lower, batched_dot(a, b, accumulator, precision, first + count / 2, count / 2), 0);
  }
  const auto matrix = [&](const Tile& stack) {
    return stack.slice(0, first, 1).reshape({stack.extent(1), stack.extent(2)});
  };
  const Operand start = Tile(accumulator).rank() == 3 ? matrix(Tile(accumulator)) : accumulator;
  return dot(matrix(a), matrix(b), start, precision).reshape({1, a.extent(1), b.extent(2)});
}

}  // namespace

Tile operator-(const Operand& a) { return unary("-", OpKind::neg, a); }
Tile operator+(const Operand& a, const Operand& b) { return binary("+", OpKind::add, a, b); }
Tile operator-(const Operand& a, const Operand& b) { return binary("-", OpKind::sub, a, b); }
Tile operator*(const Operand& a, const Operand& b) { return binary("*", OpKind::mul, a, b); }
Tile operator/(const Operand& a, const Operand& b) { return binary("/", OpKind::div, a, b); }
Tile operator%(const Operand& a, const Operand& b) { return binary("%", OpKind::rem, a, b); }

Tile operator&(const Operand& a, const Operand& b) { return binary("&", OpKind::bit_and, a, b); }
Tile operator|(const Operand& a, const Operand& b) { return binary("|", OpKind::bit_or, a, b); }
Tile operator^(const Operand& a, const Operand& b) { return binary("^", OpKind::bit_xor, a, b); }
Tile operator<<(const Operand& a, const Operand& b) { return binary("<<", OpKind::shl, a, b); }
Tile operator>>(const Operand& a, const Operand& b) { return binary(">>", OpKind::shr, a, b); }
Tile operator!(const Tile& a) { return a.to(boolean) ^ true; }

Tile operator~(const Operand& a) {
  const DType dtype = Tile(a).dtype();
  if (dtype == boolean) return a ^ true;
  return binary("~", OpKind::bit_xor, a, full({}, -1, widened(dtype)));
}

Tile operator==(const Operand& a, const Operand& b) { return binary("==", OpKind::eq, a, b); }
Tile operator!=(const Operand& a, const Operand& b) { return binary("!=", OpKind::ne, a, b); }
Tile operator<(const Operand& a, const Operand& b) { return binary("<", OpKind::lt, a, b); }
Tile operator<=(const Operand& a, const Operand& b) { return binary("<=", OpKind::le, a, b); }
Tile operator>(const Operand& a, const Operand& b) { return binary(">", OpKind::lt, b, a); }
Tile operator>=(const Operand& a, const Operand& b) { return binary(">=", OpKind::le, b, a); }

Tile& operator+=(Tile& a, const Operand& b) { return a = Operand(a, b.location()) + b; }
Tile& operator-=(Tile& a, const Operand& b) { return a = Operand(a, b.location()) - b; }
Tile& operator*=(Tile& a, const Operand& b) { return a = Operand(a, b.location()) * b; }
Tile& operator/=(Tile& a, const Operand& b) { return a = Operand(a, b.location()) / b; }

Tile where(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  const Builder build("where", condition.location());
  if (build.type(condition).dtype != boolean) {
    build.refuse(absl::StrCat("the condition is ", to_string(build.type(condition)), ", needs to be bool"));
  }
  const DType first = build.type(if_true).dtype;
  const ir::Type type{first == build.type(if_false).dtype ? first : build.promote({if_true, if_false}),
                      build.common_shape({condition, if_true, if_false})};
  return build.tile(build.emit(OpKind::select,
                               {build.value(condition, {boolean, type.shape}), build.value(if_true, type),
                                build.value(if_false, type)},
                               type));
}

Tile minimum(const Operand& a, const Operand& b) { return binary("minimum", OpKind::min, a, b); }
Tile maximum(const Operand& a, const Operand& b) { return binary("maximum", OpKind::max, a, b); }
Tile clamp(const Operand& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

Tile ceil_div(const Operand& a, const Operand& b) {
  // Division rounds towards zero, which is down just when the remainder has the divisor's sign.
  const Tile remainder = binary("ceil_div", OpKind::rem, a, b);
  return a / b + where(where(b > 0, remainder > 0, remainder < 0), 1, 0);
}

Tile abs(const Operand& x) { return unary("abs", OpKind::abs, x); }
Tile floor(const Operand& x) { return unary("floor", OpKind::floor, x); }
Tile sqrt(const Operand& x) { return unary("sqrt", OpKind::sqrt, x); }
Tile is_nan(const Operand& x) { return binary("is_nan", OpKind::ne, x, x); }
Tile is_finite(const Operand& x) { return abs(x) < kInfinity; }

Tile rsqrt(const Operand& x) { return unary("rsqrt", OpKind::rsqrt, x); }
Tile reciprocal(const Operand& x) { return unary("reciprocal", OpKind::reciprocal, x); }
Tile exp2(const Operand& x) { return unary("exp2", OpKind::exp2, x); }
Tile exp(const Operand& x) { return unary("exp", OpKind::exp, x); }
Tile log2(const Operand& x) { return unary("log2", OpKind::log2, x); }
Tile log(const Operand& x) { return log2(x) * std::numbers::ln2; }
Tile sin(const Operand& x) { return unary("sin", OpKind::sin, x); }
Tile cos(const Operand& x) { return unary("cos", OpKind::cos, x); }
Tile sigmoid(const Operand& x) { return reciprocal(exp2(x * -std::numbers::log2e) + 1); }

Tile dot(const Operand& a, const Operand& b, const Operand& accumulator, Precision precision) {
  const Builder build("dot", a.location());
  const ir::Type left = build.type(a);
  const ir::Type right = build.type(b);
  const std::optional<DType> sum = ir::dot_result(left.dtype, right.dtype);
  const bool batched = left.rank() == 3 && right.rank() == 3 && left.shape[0] == right.shape[0];
  if (!(batched || (left.rank() == 2 && right.rank() == 2)) || left.shape.back() != right.shape.end()[-2] ||
      !sum) {
    const bool one_widened = !sum && (left.dtype == f32 || right.dtype == f32);
    build.refuse(absl::StrCat(
        "got ", to_string(left), " and ", to_string(right),
        ", needs [M, K] and [K, N], or [B, M, K] and [B, K, N], of one float type, of two FP8 types, or of "
        "i8",
        one_widened ? "; arithmetic widens a narrow float to f32, and `to` narrows it again" : ""));
  }
  if (batched) {
    const Shape shape{left.shape[0], left.shape[1], right.shape[2]};
    const bool is_stack = build.type(accumulator).rank() > 2;
    return batched_dot(Tile(a), Tile(b), is_stack ? Tile(accumulator).broadcast(shape) : accumulator,
                       precision, 0, shape[0]);
  }
  if (sum == i32 && left.shape[1] > ir::kMaxIntegerDotDepth) {
    build.refuse(absl::StrCat("got ", to_string(left), ", and K is at most ", ir::kMaxIntegerDotDepth,
                              " for i8; add up the rest in a loop"));
  }
  const auto* start = std::get_if<double>(&accumulator.content());
  if (sum == i32 && is_float(build.type(accumulator).dtype) && (start == nullptr || *start != 0)) {
    build.refuse(absl::StrCat("the accumulator is ", to_string(build.type(accumulator)),
                              ", needs to be an integer for i8 operands"));
  }
  const ir::Type result{*sum, {left.shape[0], right.shape[1]}};
  const bool tf32 = precision == Precision::tf32 && left.dtype == f32;
  return build.tile(build.emit(OpKind::dot,
                               {build.value(a), build.value(b), build.value(accumulator, result)}, result,
                               {tf32 ? 1 : 0}));
}

Tile lookup(const Operand& table, const Operand& indices) {
  const Builder build("lookup", table.location());
  const ir::Type entries = build.type(table);
  const ir::Type positions = build.type(indices);
  if (entries.rank() != 1 || !is_integer(positions.dtype)) {
    build.refuse(absl::StrCat("got ", to_string(entries), " and ", to_string(positions),
                              ", needs a table of rank 1 and integers"));
  }
  return build.tile(build.emit(OpKind::lookup, {build.value(table), build.value(indices, i32)},
                               {entries.dtype, positions.shape}));
}

}  // namespace weft::dsl
