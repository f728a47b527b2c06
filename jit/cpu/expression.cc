#include "weft/jit/cpu/expression.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <utility>

#include "weft/jit/cpu/arithmetic.h"

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

/// For each place of a transposition's operand, the place of its result.
Places transposed_places(const Op& op, const Shape& result) {
  Places places;
  for (int axis = static_cast<int>(result.size()); axis-- > 0;) {
    const auto moved_to = static_cast<int>(std::ranges::find(op.attributes, axis) - op.attributes.begin());
    for (const int place : places_of(result, moved_to)) places.push_back(place);
  }
  return places;
}

/// Writes one loop body's worth of a tree of fused operations.
class Evaluator {
 public:
  explicit Evaluator(Frame& frame) : frame_(frame), b_(frame.b) {}

  Reg evaluate(Value value, const Position& position) {
    const auto [begin, end] = known_.equal_range(value);
    for (auto entry = begin; entry != end; ++entry) {
      if (entry->second.first == position) return entry->second.second;
    }
    const auto compute = [&] {
      if (shape(value).empty()) return b_.splat(frame_.scalars.at(value), position.lanes);
      if (!frame_.plan.is_fused(value)) return frame_.tiles.at(value).read(b_, position);
      return apply(*frame_.plan.definition(value), position);
    };
    Reg result = position.varies(dense_strides(shape(value))) ? compute() : b_.before_loop(compute);
    known_.emplace(value, std::pair{position, result});
    return result;
  }

  Reg apply(const Op& op, const Position& position) {
    const Shape& result = shape(op.result());
    switch (op.kind) {
      case OpKind::iota: return coordinate(position, dense_strides(result));
      case OpKind::reshape: return evaluate(op.operands[0], position);
      case OpKind::transpose:
        return evaluate(op.operands[0], position.selected(transposed_places(op, result)));
      case OpKind::broadcast:
        return evaluate(op.operands[0], position.before_broadcast(shape(op.operands[0]), result));
      case OpKind::slice: return slice(op, position);
      case OpKind::concat: return concat(op, position);
      case OpKind::lookup: return lookup(op, position);
      default: break;
    }
    Regs operands;
    for (const Value operand : op.operands) operands.push_back(evaluate(operand, position));
    return elementwise(b_, op.kind, frame_.type(op.operands.back()).dtype, frame_.type(op.result()).dtype,
                       operands);
  }

 private:
  Reg coordinate(const Position& position, const Strides& strides) {
    const Reg start = b_.splat(b_.convert("trunc", position.offset(b_, strides), "i32"), position.lanes);
    return b_.binary("add", start, integers("i32", position.lane_offsets(strides)));
  }

  Reg slice(const Op& op, const Position& position) {
    const Shape& source = shape(op.operands[0]);
    const Places axis = places_of(source, op.attribute(0));
    const Places fixed = without(axis, first(axis, ir::log2_of(shape(op.result())[op.attribute(0)])));
    Position wider = position;
    if (!fixed.empty()) wider.bits.insert(wider.bits.begin() + fixed[0], fixed.size(), Bit{});
    return evaluate(op.operands[0],
                    wider.with_constant(fixed, op.attributes[1] >> (axis.size() - fixed.size())));
  }

  Reg concat(const Op& op, const Position& position) {
    const Shape& result = shape(op.result());
    const int place = places_of(result, op.attribute(0)).back();
    const Position within = position.selected(without(places_of(result), {place}));
    const Bit& side = position.bits[place];
    if (side.source == Bit::Source::constant) return evaluate(op.operands[side.number], within);
    const Reg is_second =
        b_.convert("trunc", coordinate(position, coordinate_strides(result, {place})), "i1");
    const Reg second = evaluate(op.operands[1], within);
    return b_.select(is_second, second, evaluate(op.operands[0], within));
  }

  Reg lookup(const Op& op, const Position& position) {
    const Storage& table = frame_.tiles.at(op.operands[0]);
    const Shape& extent = shape(op.operands[0]);
    const Reg start = table.address(b_, Position(extent));
    const Reg indices = b_.binary("and", evaluate(op.operands[1], position), extent[0] - 1);
    Reg result{{register_element(table.dtype), position.lanes}, "poison"};
    for (int lane = 0; lane < position.lanes; ++lane) {
      const Reg address = b_.offset(start, memory_element(table.dtype), b_.shuffle(indices, {lane}));
      Reg entry = load_elements(b_, table.dtype, 1, address);
      if (position.lanes == 1) return entry;
      result = b_.emit(result.type,
                       absl::StrCat("insertelement ", result.typed(), ", ", entry.typed(), ", i32 ", lane));
    }
    return result;
  }

  [[nodiscard]] const Shape& shape(Value value) const { return frame_.type(value).shape; }

  Frame& frame_;
  Builder& b_;
  std::multimap<Value, std::pair<Position, Reg>> known_;
};

/// Transposes a square of 4 or 8 registers with the shuffles that every vector unit does in one step:
/// interleavings within groups of four lanes, and exchanges of such groups.
void transpose(Builder& b, Regs& rows) {
  const int size = static_cast<int>(rows.size());
  for (const int distance : {2, 1, 4}) {
    for (int upper = 0; upper + distance < size; ++upper) {
      if ((upper & distance) != 0) continue;
      std::array<Reg, 2> mixed;
      for (const int side : {0, 1}) {
        std::vector<int> picks(size);
        for (int lane = 0; lane < size; ++lane) {
          picks[lane] = distance == 4 ? lane / 4 * size + side * 4 + lane % 4
                                      : lane % 2 * size + lane / 4 * 4 + side * 2 + lane % 4 / 2;
        }
        mixed[side] = b.shuffle(rows[upper], rows[upper + distance], picks);
      }
      rows[upper] = mixed[0];
      rows[upper + distance] = mixed[1];
    }
  }
}

/// The places of the axis that owns `place`.
Places axis_around(const Shape& shape, int place) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Places places = places_of(shape, axis);
    if (std::ranges::count(places, place) > 0) return places;
  }
  return {};
}

using Source = std::function<Reg(const Position&)>;

/// Reads vectors along `from`, and writes vectors along `along`.
void copy_transposing(Builder& b, const Shape& shape, const Source& source, const Places& from,
                      const Storage& to, const Places& along) {
  const Places rest = without(without(places_of(shape), from), along);
  const Places inner = without(without(axis_around(shape, from[0]), from), along);
  for_each(b, Position(shape), without(rest, inner), [&](const Position& outer) {
    for_each(b, outer, inner, [&](const Position& square) {
      Regs rows;
      for (int i = 0; i < 1 << from.size(); ++i)
        rows.push_back(source(square.with_lanes(from).with_constant(along, i)));
      transpose(b, rows);
      for (int i = 0; i < 1 << from.size(); ++i)
        to.write(b, square.with_lanes(along).with_constant(from, i), rows[i]);
    });
  });
}

/// `source` is read best along the places `source_order`.
void copy_from(Frame& frame, const Shape& shape, const Source& source, const Places& source_order,
               const Storage& to) {
  Builder& b = frame.b;
  const Places order = to.contiguous_places();
  const auto side = static_cast<size_t>(std::min(ir::log2_of(frame.target.lanes()), 3));
  const Places from = first(source_order, side);
  const Places along = first(order, side);
  if (along.size() == side && without(from, along).size() == side) {
    return copy_transposing(b, shape, source, from, to, along);
  }

  // Two vectors at a time halve the loop's overhead.
  const Places lanes = first(order, ir::log2_of(frame.target.lanes()) + 1);
  const Places inner = without(axis_around(shape, order.empty() ? 0 : order[0]), lanes);
  const Places outer = without(without(places_of(shape), lanes), inner);
  std::optional<Reg> limit;
  if (!to.used_extents.empty() && outer == places_of(shape, 0)) limit = to.used_extents[0];
  const auto copy_row = [&](const Position& row) {
    for_each(b, row, inner, [&](const Position& position) { to.write(b, position, source(position)); });
  };
  for_each(b, Position(shape).with_lanes(lanes), outer, copy_row, limit);
}

std::optional<Storage> storage_under(const Frame& frame, const Op& op) {
  if (op.kind != OpKind::transpose && op.kind != OpKind::reshape && op.kind != OpKind::cast)
    return std::nullopt;
  const std::optional<Storage> source = find_storage(frame, op.operands[0]);
  if (!source) return std::nullopt;
  Storage result = *source;
  if (op.kind == OpKind::cast) {
    result.converted = true;
    return result;
  }
  result.used_extents.clear();
  if (op.kind == OpKind::reshape) return result;
  const Places places = transposed_places(op, frame.type(op.result()).shape);
  for (size_t place = 0; place < places.size(); ++place) {
    result.strides[places[place]] = source->strides[place];
    if (!source->row_strides.empty()) result.row_strides[places[place]] = source->row_strides[place];
  }
  for (size_t axis = 0; axis < source->used_extents.size(); ++axis) {
    result.used_extents.push_back(source->used_extents[op.attribute(axis)]);
  }
  return result;
}

Places reading_order(const std::optional<Storage>& storage, const Shape& shape) {
  return storage ? storage->contiguous_places() : places_of(shape);
}

}  // namespace

Reg evaluate(Frame& frame, Value value, const Position& position) {
  return Evaluator(frame).evaluate(value, position);
}

std::optional<Storage> find_storage(const Frame& frame, Value value) {
  if (frame.type(value).rank() == 0) return std::nullopt;
  if (!frame.plan.is_fused(value)) return frame.tiles.at(value);
  return storage_under(frame, *frame.plan.definition(value));
}

std::optional<Reg> repeated_scalar(const Frame& frame, Value value) {
  const Op* op = frame.plan.definition(value);
  if (op == nullptr || op->kind != OpKind::broadcast || frame.type(op->operands[0]).rank() > 0)
    return std::nullopt;
  return frame.scalars.at(op->operands[0]);
}

void copy(Frame& frame, Value value, const Storage& to) {
  const ir::Type& type = frame.type(value);
  const auto source = [&](const Position& position) {
    return cast(frame.b, evaluate(frame, value, position), type.dtype, to.dtype);
  };
  copy_from(frame, type.shape, source, reading_order(find_storage(frame, value), type.shape), to);
}

void compute(Frame& frame, const Op& op) {
  const Shape& shape = frame.type(op.result()).shape;
  const auto source = [&](const Position& position) { return Evaluator(frame).apply(op, position); };
  if (shape.empty()) {
    frame.scalars[op.result()] = source(Position());
  } else {
    copy_from(frame, shape, source, reading_order(storage_under(frame, op), shape), frame.home(op.result()));
  }
}

}  // namespace weft::jit::cpu
