// The intermediate representation: SSA values over tiles, with structured control flow.
#pragma once

#include <cstdint>
#include <set>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "weft/dsl/dtype.h"
#include "weft/dsl/schedule.h"
#include "weft/dsl/shape.h"

namespace weft::ir {

/// An index into `Kernel::types`.
using Value = int32_t;
using Values = std::vector<Value>;

constexpr int kMaxTileRank = 4;
constexpr int64_t kMaxTileElements = int64_t{1} << 20;

/// Every extent is a power of two. A scalar has rank 0.
struct Type {
  DType dtype = f32;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] int64_t elements() const { return element_count(shape); }
  bool operator==(const Type&) const = default;
};

/// Arithmetic is done on f32, i32, u32 and i64, and logic on those integers and on booleans.
/// The narrower types are only moved, selected, cast and, for halves, multiplied by `dot`; but see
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
  exp2,
  log2,
  sin,
  cos,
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

  /// operands: a [M,K] and b [K,N] of one float type, c [M,N] in f32. Gives c + a·b.
  /// attributes: whether a and b are f32 that may be rounded to TF32.
  dot,
  lookup,  ///< operands: a table of rank 1, i32 indices. Indices wrap around the table's extent.
  /// n operands of one shape give n results with extent 1 on the axis. attributes: axis.
  /// The region combines 2n scalars (left, then right) into n with constants and elementwise
  /// operations of its own, and is associative and commutative.
  reduce,
  /// Like `reduce`, but gives every inclusive prefix, and the region need not be commutative.
  scan,

  // Memory: see `Access`. The first operand is a load's scalar fill value, or the tile to write.
  load,
  store,
  atomic,  ///< No result. attributes: the OpKind that combines (add, or min or max on integers).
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

constexpr bool is_elementwise(OpKind kind) { return kind >= OpKind::neg && kind <= OpKind::bitcast; }
constexpr bool is_comparison(OpKind kind) { return kind >= OpKind::eq && kind <= OpKind::le; }
/// Whether the CUDA back end may turn it into an operation on f16.
constexpr bool has_half_form(OpKind kind) { return kind >= OpKind::add && kind <= OpKind::mul; }
constexpr bool is_rearrangement(OpKind kind) { return kind >= OpKind::broadcast && kind <= OpKind::concat; }
constexpr bool is_control_flow(OpKind kind) { return kind >= OpKind::parallel && kind <= OpKind::branch; }
constexpr bool writes_memory(OpKind kind) {
  return kind == OpKind::store || kind == OpKind::atomic || kind == OpKind::reserve || kind == OpKind::send;
}

/// Where a memory operation reaches. Each dimension of the parameter has three operands, all of the
/// kernel's index type: an index, and the begin and size of a window that lies within the
/// dimension. An element is inside if 0 <= index < size in every dimension; it then lies at the sum
/// of (begin + index) * stride, taken in 64 bits. Other elements load the fill value and are not
/// written.
struct Access {
  enum class Kind : uint8_t {
    fixed,   ///< The index is a scalar.
    span,    ///< The index is a scalar origin plus the element's position on tile axis `axis`.
    gather,  ///< The index is a tile of the accessed tile's rank; its axes of extent 1 repeat.
  };
  struct Dimension {
    Kind kind = Kind::fixed;
    int axis = -1;
    /// If not, the window is the whole dimension. If so, a span's origin is never negative.
    bool windowed = false;
    bool operator==(const Dimension&) const = default;
  };

  int parameter = -1;
  std::vector<Dimension> dimensions;
  bool operator==(const Access&) const = default;
};

struct Op;

struct Region {
  Values parameters;
  std::vector<Op> ops;
  Values yields;
};

struct Op {
  OpKind kind = OpKind::constant;
  Values operands;
  Values results;
  std::vector<int64_t> attributes;
  Access access;
  std::vector<Region> regions;
  std::source_location location;

  [[nodiscard]] Value result() const { return results.front(); }
  [[nodiscard]] int attribute(size_t i) const { return static_cast<int>(attributes[i]); }

  // The operands of a memory operation, by dimension of its parameter.
  [[nodiscard]] Value index(size_t dimension) const { return operands[1 + 3 * dimension]; }
  [[nodiscard]] Value window_begin(size_t dimension) const { return operands[2 + 3 * dimension]; }
  [[nodiscard]] Value window_size(size_t dimension) const { return operands[3 + 3 * dimension]; }
  /// The tile that a memory operation reads or writes.
  [[nodiscard]] Value accessed() const { return results.empty() ? operands.front() : result(); }
};

/// What a kernel is specialised on. Sizes and strides stay run-time values.
struct Parameter {
  enum class Kind : uint8_t { in, out, in_out, scalar };
  static constexpr int kVectorBytes = 16;

  Kind kind = Kind::in;
  DType dtype = f32;
  int8_t rank = 0;
  /// The dimension whose stride is 1, or -1.
  int8_t unit_dimension = -1;
  /// The view is not empty, no size reaches 2^30, and the address and all other strides are
  /// multiples of kVectorBytes.
  bool aligned = false;
  /// The size of the unit dimension is a multiple of kVectorBytes.
  bool whole_vectors = false;

  bool operator==(const Parameter&) const = default;
};

/// A `print` or a `check`. A kernel with any has one more parameter, its log, which is a vector of i64:
/// - Word 0 is where the free room starts, and `reserve` adds to it atomically.
/// - Word 1 + n starts as kNoFailure. If message n is a check, it becomes the least of
///   instance * kMaxTileElements + element over the failures.
/// - Each print then leaves its message's number, the instance, and a Word (see evaluate.h) for each element.
struct Message {
  enum class Kind : uint8_t { print, check };
  static constexpr int64_t kNoFailure = INT64_MAX;
  static constexpr int64_t kRecordHeader = 2;

  Kind kind = Kind::print;
  std::string text;
  /// Of the printed value, or the condition.
  Type type;
  std::source_location location;
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  /// The type of sizes and indices: i32, or i64 when an argument is too large for that.
  DType index_type = i32;
  dsl::Schedule schedule;
  std::vector<Type> types;
  Region body;
  std::vector<Message> messages;

  [[nodiscard]] const Type& type(Value value) const { return types[static_cast<size_t>(value)]; }
  [[nodiscard]] const Parameter& parameter(const Op& memory_op) const {
    return parameters[static_cast<size_t>(memory_op.access.parameter)];
  }
  [[nodiscard]] int log_parameter() const { return static_cast<int>(parameters.size()) - 1; }
  [[nodiscard]] const Op& parallel_loop() const { return body.ops.back(); }

  Value add_value(Type type) {
    types.push_back(std::move(type));
    return static_cast<Value>(types.size() - 1);
  }
};

/// Calls `visit(op)` on every operation in `region`, each before those nested in it.
template <class RegionType, class Visit>
void walk(RegionType& region, const Visit& visit) {
  for (auto& op : region.ops) {
    visit(op);
    for (auto& nested : op.regions) walk(nested, visit);
  }
}

/// Calls `visit(value)` on every operand and yield in `region`, nested ones too.
template <class RegionType, class Visit>
void walk_uses(RegionType& region, const Visit& visit) {
  for (auto& op : region.ops) {
    for (auto& operand : op.operands) visit(operand);
    for (auto& nested : op.regions) walk_uses(nested, visit);
  }
  for (auto& yielded : region.yields) visit(yielded);
}

/// The values at the end of `values` that match the results of the loop or branch `op`.
inline std::span<const Value> carried(const Values& values, const Op& op) {
  return std::span(values).last(op.results.size());
}

/// Whether an operation of this kind is nested in `op`.
bool contains(const Op& op, OpKind kind);

/// The values that `op` reads, in its regions too.
std::set<Value> values_read(const Op& op);

/// For each value, the operation whose result it is; null for a region's parameter.
std::vector<const Op*> definitions(const Kernel& kernel);

/// For each value, how many operands and yields name it.
std::vector<int> use_counts(const Kernel& kernel);

}  // namespace weft::ir
