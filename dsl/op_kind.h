// The operations of the IR, and one table of what passes and back ends need to know about each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace weft::ir {

/// Arithmetic is done on f32, i32, u32 and i64, and logic on those integers and on booleans.
/// The narrower types are only moved, selected, cast and multiplied by `dot`; but see
/// `has_half_form`.
enum class OpKind : uint8_t {
  constant,  ///< A scalar. attributes: its `Word` (see evaluate.h).
  argument,  ///< A scalar parameter. attributes: parameter.
  size,      ///< A size of a view parameter. attributes: parameter, dimension.
  iota,      ///< 0, 1, 2, ... in i32, of rank 1.

  // Elementwise: operands and result have one shape. evaluate.h defines each.
  neg,
  abs,
  floor,
  sqrt,
  rsqrt,
  reciprocal,
  exp,
  exp2,
  log2,
  sin,
  cos,
  tanh,
  erf,
  log1p,
  expm1,
  round,  ///< A tie goes to even.
  pow,
  fma,
  add,
  sub,
  mul,
  div,
  rem,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  shl,
  shr,
  eq,
  ne,
  lt,
  le,
  select,  ///< operands: condition, if true, if false.
  cast,
  bitcast,  ///< Between types of one size, or from u32 to a half, which takes the low bits.

  broadcast,  ///< From a scalar, or from a tile of the same rank by repeating axes of extent 1.
  reshape,    ///< Keeps row-major order; a scalar and a tile of one element convert freely.
  transpose,  ///< attributes: for each axis of the result, the operand's axis.
  slice,      ///< attributes: axis, start. The start is a multiple of the result's extent.
  concat,     ///< Two operands of one type. attributes: axis.

  /// operands: a [M,K], b [K,N] and c [M,N], whose types `dot_result` relates. Gives c + a·b.
  /// attributes: whether a and b are f32 that may be rounded to TF32.
  dot,
  lookup,  ///< operands: a table of rank 1, i32 indices. Indices wrap around the table's extent.
  /// operands: i32 values, of rank 1. Counts those that equal each position of the result, of rank 1 too.
  histogram,
  /// n operands of one shape give n results with extent 1 on the axis. attributes: axis.
  /// The region combines 2n scalars (left, then right) into n with constants and elementwise
  /// operations of its own, and is associative and commutative.
  reduce,
  /// Like `reduce`, but gives every inclusive prefix, and the region need not be commutative.
  scan,

  // Memory: see `Access`. The first operand is a load's scalar fill value, or the tile to write.
  load,
  store,
  /// attributes: an `Update`, and an `Ordering`. It may have one result, the elements as they were, with 0
  /// outside the view. A compare-and-swap has a last operand, the elements that it expects.
  atomic,
  /// Takes room in the log (see `Message`), and gives where it starts as an i64. attributes: words.
  reserve,

  /// operands: count, bound. The region takes the instance's number. Exactly one, the last
  /// operation of the body; what precedes it writes no memory and reads only `in` parameters.
  /// The bound is integer arithmetic on sizes and arguments, and count <= bound.
  parallel,
  /// operands: begin, end, initial values. attributes: step (positive), stages (0: not pipelined).
  /// The region takes the counter and the carried values, and yields the next carried values.
  for_loop,
  /// operands: whether to enter, initial values. The region takes the carried values, and yields
  /// whether to go round again and the next carried values.
  while_loop,
  branch,  ///< operands: condition. Two regions, then and else, yield the results.

  // A load that the CUDA back end has split between two groups of warps. attributes: slot.
  send,     ///< A load's operands and access. Its result only gives the tile's type.
  receive,  ///< The tile in shared memory.
  fetch,    ///< operands: a received tile, perhaps reshaped or transposed. Reads it into registers.
};

/// What an atomic operation does to an element. A compare-and-swap compares bits.
enum class Update : uint8_t { add, min, max, bit_and, bit_or, bit_xor, exchange, compare_exchange };

/// The elementwise operation that gives the new element from the old one and the operand, if there is one.
constexpr std::optional<OpKind> combiner_of(Update update) {
  switch (update) {
    case Update::add: return OpKind::add;
    case Update::min: return OpKind::min;
    case Update::max: return OpKind::max;
    case Update::bit_and: return OpKind::bit_and;
    case Update::bit_or: return OpKind::bit_or;
    case Update::bit_xor: return OpKind::bit_xor;
    case Update::exchange:
    case Update::compare_exchange: break;
  }
  return std::nullopt;
}

/// How an atomic operation orders the accesses of its whole instance to `in_out` parameters, as in C++.
enum Ordering : uint8_t { kRelaxed = 0, kAcquire = 1, kRelease = 2 };

enum class Category : uint8_t {
  source,
  elementwise,
  rearrangement,
  collective,   ///< One result, each element of which depends on many of the operands'.
  combination,  ///< A reduction or a scan, whose region combines elements.
  memory,
  control_flow,
};

/// The operand types of an elementwise operation.
enum class Domain : uint8_t {
  any,
  numbers,   ///< f32, i32, u32 and i64.
  floats,    ///< f32.
  integers,  ///< i32, u32 and i64.
  bits,      ///< Those integers, and booleans.
};

enum OpTrait : uint8_t {
  kCommutes = 1,
  kCompares = 2,  ///< Its result is a boolean.
  kHalfForm = 4,  ///< The CUDA back end may turn it into an operation on f16.
  kWrites = 8,    ///< It changes memory.
};

struct OpInfo {
  OpKind kind;
  const char* name;
  Category category;
  /// The number of operands, or 0 if that varies.
  uint8_t arity = 0;
  Domain domain = Domain::any;
  uint8_t traits = 0;
};

inline constexpr auto kOpTable = [] {
  using enum Category;
  using enum Domain;
  return std::to_array<OpInfo>({
      {OpKind::constant, "constant", source},
      {OpKind::argument, "argument", source},
      {OpKind::size, "size", source},
      {OpKind::iota, "iota", source},
      {OpKind::neg, "neg", elementwise, 1, numbers},
      {OpKind::abs, "abs", elementwise, 1, numbers},
      {OpKind::floor, "floor", elementwise, 1, floats},
      {OpKind::sqrt, "sqrt", elementwise, 1, floats},
      {OpKind::rsqrt, "rsqrt", elementwise, 1, floats},
      {OpKind::reciprocal, "reciprocal", elementwise, 1, floats},
      {OpKind::exp, "exp", elementwise, 1, floats},
      {OpKind::exp2, "exp2", elementwise, 1, floats},
      {OpKind::log2, "log2", elementwise, 1, floats},
      {OpKind::sin, "sin", elementwise, 1, floats},
      {OpKind::cos, "cos", elementwise, 1, floats},
      {OpKind::tanh, "tanh", elementwise, 1, floats},
      {OpKind::erf, "erf", elementwise, 1, floats},
      {OpKind::log1p, "log1p", elementwise, 1, floats},
      {OpKind::expm1, "expm1", elementwise, 1, floats},
      {OpKind::round, "round", elementwise, 1, floats},
      {OpKind::pow, "pow", elementwise, 2, floats},
      {OpKind::fma, "fma", elementwise, 3, floats},
      {OpKind::add, "add", elementwise, 2, numbers, kCommutes | kHalfForm},
      {OpKind::sub, "sub", elementwise, 2, numbers, kHalfForm},
      {OpKind::mul, "mul", elementwise, 2, numbers, kCommutes | kHalfForm},
      {OpKind::div, "div", elementwise, 2, numbers},
      {OpKind::rem, "rem", elementwise, 2, integers},
      {OpKind::min, "min", elementwise, 2, numbers, kCommutes},
      {OpKind::max, "max", elementwise, 2, numbers, kCommutes},
      {OpKind::bit_and, "and", elementwise, 2, bits, kCommutes},
      {OpKind::bit_or, "or", elementwise, 2, bits, kCommutes},
      {OpKind::bit_xor, "xor", elementwise, 2, bits, kCommutes},
      {OpKind::shl, "shl", elementwise, 2, integers},
      {OpKind::shr, "shr", elementwise, 2, integers},
      {OpKind::eq, "eq", elementwise, 2, numbers, kCompares | kCommutes},
      {OpKind::ne, "ne", elementwise, 2, numbers, kCompares | kCommutes},
      {OpKind::lt, "lt", elementwise, 2, numbers, kCompares},
      {OpKind::le, "le", elementwise, 2, numbers, kCompares},
      {OpKind::select, "select", elementwise, 3},
      {OpKind::cast, "cast", elementwise, 1},
      {OpKind::bitcast, "bitcast", elementwise, 1},
      {OpKind::broadcast, "broadcast", rearrangement, 1},
      {OpKind::reshape, "reshape", rearrangement, 1},
      {OpKind::transpose, "transpose", rearrangement, 1},
      {OpKind::slice, "slice", rearrangement, 1},
      {OpKind::concat, "concat", rearrangement, 2},
      {OpKind::dot, "dot", collective, 3},
      {OpKind::lookup, "lookup", collective, 2},
      {OpKind::histogram, "histogram", collective, 1},
      {OpKind::reduce, "reduce", combination},
      {OpKind::scan, "scan", combination},
      {OpKind::load, "load", memory},
      {OpKind::store, "store", memory, 0, any, kWrites},
      {OpKind::atomic, "atomic", memory, 0, any, kWrites},
      {OpKind::reserve, "reserve", memory, 0, any, kWrites},
      {OpKind::parallel, "parallel", control_flow},
      {OpKind::for_loop, "for", control_flow},
      {OpKind::while_loop, "while", control_flow},
      {OpKind::branch, "branch", control_flow},
      {OpKind::send, "send", memory, 0, any, kWrites},
      {OpKind::receive, "receive", memory},
      {OpKind::fetch, "fetch", memory},
  });
}();

constexpr const OpInfo& info(OpKind kind) { return kOpTable[static_cast<size_t>(kind)]; }

constexpr bool is_source(OpKind kind) { return info(kind).category == Category::source; }
constexpr bool is_elementwise(OpKind kind) { return info(kind).category == Category::elementwise; }
constexpr bool is_rearrangement(OpKind kind) { return info(kind).category == Category::rearrangement; }
constexpr bool is_combination(OpKind kind) { return info(kind).category == Category::combination; }
constexpr bool is_control_flow(OpKind kind) { return info(kind).category == Category::control_flow; }
/// Whether each element of its one result follows from at most one element of each operand.
constexpr bool is_pointwise(OpKind kind) {
  return is_source(kind) || is_elementwise(kind) || is_rearrangement(kind);
}

constexpr bool commutes(OpKind kind) { return (info(kind).traits & kCommutes) != 0; }
constexpr bool is_comparison(OpKind kind) { return (info(kind).traits & kCompares) != 0; }
constexpr bool has_half_form(OpKind kind) { return (info(kind).traits & kHalfForm) != 0; }
constexpr bool writes_memory(OpKind kind) { return (info(kind).traits & kWrites) != 0; }

}  // namespace weft::ir
