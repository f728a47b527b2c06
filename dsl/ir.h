// The intermediate representation: SSA values over tiles, with structured control flow.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <set>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "weft/dsl/dtype.h"
#include "weft/dsl/op_kind.h"
#include "weft/dsl/schedule.h"
#include "weft/dsl/shape.h"

namespace weft::ir {

/// An index into `Kernel::types`.
using Value = int32_t;
using Values = std::vector<Value>;

constexpr int kMaxTileRank = 4;
constexpr int64_t kMaxTileElements = int64_t{1} << 20;

constexpr int log2_of(int64_t power_of_two) { return std::countr_zero(static_cast<uint64_t>(power_of_two)); }
constexpr bool is_signed(DType dtype) { return info(dtype).kind == DTypeInfo::Kind::signed_integer; }

/// Every extent is a power of two. A scalar has rank 0.
struct Type {
  DType dtype = f32;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] int64_t elements() const { return element_count(shape); }
  bool operator==(const Type&) const = default;
};

/// The type in which `dot` adds up the products of operands of these types, if it takes them.
constexpr std::optional<DType> dot_result(DType a, DType b) {
  if (a == i8 && b == i8) return i32;
  if ((a == b && is_float(a)) || (is_fp8(a) && is_fp8(b))) return f32;
  return std::nullopt;
}

/// The most terms in one `dot` of i8. Up to this many, their sum is exact in f32 too.
constexpr int64_t kMaxIntegerDotDepth = 1024;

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

  [[nodiscard]] bool gathers() const {
    return std::ranges::count(dimensions, Kind::gather, &Dimension::kind) > 0;
  }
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
  /// A cast or a broadcast that an assignment made, and that the author may not have meant: see Audit.
  bool implicit = false;

  [[nodiscard]] Value result() const { return results.front(); }
  [[nodiscard]] int attribute(size_t i) const { return static_cast<int>(attributes[i]); }

  // The operands of a memory operation, by dimension of its parameter.
  [[nodiscard]] Value index(size_t dimension) const { return operands[1 + 3 * dimension]; }
  [[nodiscard]] Value window_begin(size_t dimension) const { return operands[2 + 3 * dimension]; }
  [[nodiscard]] Value window_size(size_t dimension) const { return operands[3 + 3 * dimension]; }
  /// The tile that a memory operation reads or writes.
  [[nodiscard]] Value accessed() const { return results.empty() ? operands.front() : result(); }
  [[nodiscard]] bool writes_view() const { return kind == OpKind::store || kind == OpKind::atomic; }

  /// Of an atomic operation.
  [[nodiscard]] Update update() const { return static_cast<Update>(attributes[0]); }
  /// Whether this is an atomic operation with any of the `Ordering`s.
  [[nodiscard]] bool orders(int orderings = kAcquire | kRelease) const {
    return kind == OpKind::atomic && (attributes[1] & orderings) != 0;
  }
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

/// Whether an instance may see what another wrote: some atomic operation acquires or releases.
bool shares_writes(const Kernel& kernel);

/// As in "softmax.cc:12".
std::string place_of(const Op& op);

/// The values that `op` reads, in its regions too.
std::set<Value> values_read(const Op& op);

/// For each value, the operation whose result it is; null for a region's parameter.
std::vector<const Op*> definitions(const Kernel& kernel);

/// For each value, how many operands and yields name it.
std::vector<int> use_counts(const Kernel& kernel);

}  // namespace weft::ir
