#include "weft/jit/passes/fold.h"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/dsl/evaluate.h"
#include "weft/jit/passes/renaming.h"

namespace weft::jit {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using ir::Word;

Word all_ones(DType dtype) { return ir::evaluate(OpKind::cast, i64, dtype, -1); }

/// The constant c with `x op c == x` for every x.
std::optional<Word> right_identity(OpKind kind, DType dtype) {
  switch (kind) {
    // Adding +0 would turn -0 into +0.
    case OpKind::add: return is_float(dtype) ? ir::to_word(-0.0F) : 0;
    case OpKind::mul:
    case OpKind::div: return is_float(dtype) ? ir::to_word(1.0F) : 1;
    case OpKind::bit_and: return all_ones(dtype);
    case OpKind::sub:
    case OpKind::bit_or:
    case OpKind::bit_xor:
    case OpKind::shl:
    case OpKind::shr: return 0;
    default: return std::nullopt;
  }
}

/// The constant c with `x op c == c` for every x.
std::optional<Word> absorbing(OpKind kind, DType dtype) {
  if (is_float(dtype)) return std::nullopt;
  if (kind == OpKind::mul || kind == OpKind::bit_and) return 0;
  if (kind == OpKind::bit_or) return all_ones(dtype);
  return std::nullopt;
}

/// Whether a cast keeps every value.
bool is_lossless(DType from, DType to) {
  if (is_float(from) || is_float(to)) return is_half(from) && to == f32;
  return to == i64 || (to == i32 && size_of(from) < 4);
}

class Folder {
 public:
  explicit Folder(ir::Kernel& kernel) : kernel_(kernel) {}

  void fold(ir::Region& region) {
    std::vector<Op> folded;
    std::vector<Op>* const outer = std::exchange(output_, &folded);
    fold_into_output(region);
    output_ = outer;
    region.ops = std::move(folded);
  }

 private:
  void fold_into_output(ir::Region& region) {
    for (Op& op : region.ops) {
      renaming_.apply(op.operands);
      if (op.kind == OpKind::branch && constant(op.operands[0])) {
        ir::Region& taken = op.regions[constant(op.operands[0]) != 0 ? 0 : 1];
        fold_into_output(taken);
        renaming_.add(op.results, taken.yields);
        continue;
      }
      if (op.kind == OpKind::for_loop) bypass_unchanged_values(op);
      for (ir::Region& nested : op.regions) fold(nested);
      add(std::move(op));
    }
    renaming_.apply(region.yields);
  }

  void bypass_unchanged_values(const Op& loop) {
    const ir::Region& body = loop.regions[0];
    for (size_t i = 0; i < body.yields.size(); ++i) {
      if (body.yields[i] != body.parameters[i + 1]) continue;
      renaming_.add(body.parameters[i + 1], loop.operands[i + 2]);
      renaming_.add(loop.results[i], loop.operands[i + 2]);
    }
  }

  void add(Op op) {
    location_ = op.location;
    std::optional<Value> simpler;
    if (ir::is_elementwise(op.kind)) simpler = simplify_elementwise(op);
    if (ir::is_rearrangement(op.kind)) simpler = simplify_rearrangement(op);
    if (simpler) return renaming_.add(op.result(), *simpler);
    if (ir::is_pointwise(op.kind)) definitions_.emplace(op.result(), op);
    output_->push_back(std::move(op));
  }

  Value make(OpKind kind, ir::Type type, ir::Values operands, std::vector<int64_t> attributes = {}) {
    const Value result = kernel_.add_value(std::move(type));
    add({.kind = kind,
         .operands = std::move(operands),
         .results = {result},
         .attributes = std::move(attributes),
         .location = location_});
    return renaming_[result];
  }

  Value broadcast(Value value, const Shape& shape) {
    return make(OpKind::broadcast, {type(value).dtype, shape}, {value});
  }

  std::optional<Value> simplify_elementwise(const Op& op) {
    if (const auto value = apply_identity(op)) return value;
    if (type(op.result()).rank() > 0) return compute_before_broadcast(op);
    std::array<Word, 3> words{};
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Word> word = constant(op.operands[i]);
      if (!word) return std::nullopt;
      words[i] = *word;
    }
    const DType dtype = type(op.result()).dtype;
    return make(OpKind::constant, {dtype}, {},
                {ir::evaluate(op.kind, type(op.operands.back()).dtype, dtype, words[0], words[1], words[2])});
  }

  std::optional<Value> apply_identity(const Op& op) {
    const ir::Values& operands = op.operands;
    if (op.kind == OpKind::cast || op.kind == OpKind::bitcast) return shorten_conversion(op);
    if (op.kind == OpKind::select) {
      if (const auto condition = constant(operands[0])) return operands[*condition != 0 ? 1 : 2];
      if (operands[1] == operands[2]) return operands[1];
    }
    if (operands.size() != 2) return std::nullopt;
    if ((op.kind == OpKind::min || op.kind == OpKind::max) && operands[0] == operands[1]) return operands[0];

    const DType dtype = type(operands[0]).dtype;
    for (size_t side = ir::commutes(op.kind) ? 0 : 1; side < 2; ++side) {
      const std::optional<Word> word = constant(operands[side]);
      if (word && word == right_identity(op.kind, dtype)) return operands[1 - side];
      if (word && word == absorbing(op.kind, dtype)) return operands[side];
    }
    return std::nullopt;
  }

  std::optional<Value> shorten_conversion(const Op& op) {
    const Value operand = op.operands[0];
    if (type(operand) == type(op.result())) return operand;
    const Op* inner = defined_by(operand, op.kind);
    if (inner == nullptr) return std::nullopt;
    const Value source = inner->operands[0];
    const bool round_trip = type(source) == type(op.result());
    const bool exact = op.kind == OpKind::bitcast || is_lossless(type(source).dtype, type(operand).dtype);
    return round_trip && exact ? std::optional(source) : std::nullopt;
  }

  /// Works on the sources, if all operands repeat scalars or tiles of one smaller shape.
  std::optional<Value> compute_before_broadcast(const Op& op) {
    ir::Values sources;
    Shape shape;
    for (const Value operand : op.operands) {
      const Op* repeat = defined_by(operand, OpKind::broadcast);
      if (repeat == nullptr) return std::nullopt;
      sources.push_back(repeat->operands[0]);
      const Shape& source_shape = type(sources.back()).shape;
      if (shape.empty()) shape = source_shape;
      if (!source_shape.empty() && source_shape != shape) return std::nullopt;
    }
    for (Value& source : sources) source = broadcast(source, shape);
    const ir::Type result = type(op.result());
    return broadcast(make(op.kind, {result.dtype, shape}, sources), result.shape);
  }

  std::optional<Value> simplify_rearrangement(const Op& op) {
    const Value operand = op.operands[0];
    const ir::Type result = type(op.result());
    if (op.kind == OpKind::concat) return std::nullopt;
    const bool permutes = op.kind == OpKind::transpose && !std::ranges::is_sorted(op.attributes);
    if (type(operand) == result && !permutes) return operand;
    if (op.kind == OpKind::reshape && type(operand).rank() == 0) return broadcast(operand, result.shape);

    const Op* repeat = defined_by(operand, OpKind::broadcast);
    if (repeat != nullptr && (op.kind == OpKind::broadcast || type(repeat->operands[0]).rank() == 0)) {
      return broadcast(repeat->operands[0], result.shape);
    }
    const Op* inner = defined_by(operand, op.kind);
    if (inner == nullptr || op.kind == OpKind::slice) return std::nullopt;
    std::vector<int64_t> axes = op.attributes;
    for (int64_t& axis : axes) axis = inner->attributes[axis];
    return make(op.kind, result, inner->operands, axes);
  }

  [[nodiscard]] const ir::Type& type(Value value) const { return kernel_.type(value); }

  [[nodiscard]] const Op* defined_by(Value value, OpKind kind) const {
    const auto found = definitions_.find(value);
    return found != definitions_.end() && found->second.kind == kind ? &found->second : nullptr;
  }

  [[nodiscard]] std::optional<Word> constant(Value value) const {
    if (const Op* repeat = defined_by(value, OpKind::broadcast)) value = repeat->operands[0];
    const Op* op = defined_by(value, OpKind::constant);
    return op != nullptr ? std::optional(op->attributes[0]) : std::nullopt;
  }

  ir::Kernel& kernel_;
  Renaming renaming_;
  /// The constants, elementwise operations and rearrangements that were kept.
  std::unordered_map<Value, Op> definitions_;
  std::vector<Op>* output_ = nullptr;
  std::source_location location_;
};

}  // namespace

ir::Kernel fold(ir::Kernel kernel) {
  Folder(kernel).fold(kernel.body);
  return kernel;
}

}  // namespace weft::jit
