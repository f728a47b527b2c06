#include "weft/jit/cpu/access.h"

#include <algorithm>
#include <optional>

#include "weft/jit/cpu/arithmetic.h"
#include "weft/jit/cpu/atomic.h"
#include "weft/jit/cpu/expression.h"

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::OpKind;

Reg widen(Builder& b, const Reg& value) { return b.convert("sext", value, "i64"); }

struct Location {
  Reg address;
  Reg inside;
};

/// Finds the element at `position`. Dimension `unchecked` has no say in whether it is inside.
Location locate(Frame& frame, const Op& op, const Position& position, int unchecked = -1) {
  Builder& b = frame.b;
  const Frame::Argument& view = frame.arguments[op.access.parameter];
  const Shape& shape = frame.type(op.accessed()).shape;
  Reg offset = index(0);
  Reg inside = integer({"i1"}, 1);
  for (int d = 0; d < std::ssize(op.access.dimensions); ++d) {
    const ir::Access::Dimension& dimension = op.access.dimensions[d];
    const Shape& index_shape = frame.type(op.index(d)).shape;
    Reg at = widen(b, evaluate(frame, op.index(d), position.before_broadcast(index_shape, shape)));
    if (dimension.kind == ir::Access::Kind::span) {
      at = b.binary("add", at,
                    position.offset(b, coordinate_strides(shape, places_of(shape, dimension.axis))));
    }
    if (d != unchecked) {
      inside =
          b.binary("and", inside, b.compare("icmp ult", at, widen(b, frame.scalars.at(op.window_size(d)))));
    }
    at = b.binary("add", at, widen(b, frame.scalars.at(op.window_begin(d))));
    offset = b.binary("add", offset, b.binary("mul", at, view.strides[d]));
  }
  return {b.offset(view.value, memory_element(frame.type(op.accessed()).dtype), offset), inside};
}

void load_each_element(Frame& frame, const Op& op) {
  Builder& b = frame.b;
  const ir::Type& type = frame.type(op.result());
  const Reg fill = b.variable(RegType{memory_element(type.dtype)}).pointer;
  store_elements(b, type.dtype, frame.scalars.at(op.operands[0]), fill);
  const auto load = [&](const Position& position) {
    const Location element = locate(frame, op, position);
    return load_elements(b, type.dtype, 1, b.select(element.inside, element.address, fill));
  };
  if (type.rank() == 0) {
    frame.scalars[op.result()] = load(Position());
    return;
  }
  const Storage& tile = frame.home(op.result());
  for_each(b, Position(type.shape), places_of(type.shape),
           [&](const Position& position) { tile.write(b, position, load(position)); });
}

void write_each_element(Frame& frame, const Op& op) {
  Builder& b = frame.b;
  const ir::Type& type = frame.type(op.operands[0]);
  const bool fetches = !op.results.empty();
  const bool compares = op.kind == OpKind::atomic && op.update() == ir::Update::compare_exchange;
  if (fetches && type.rank() > 0) frame.home(op.result());
  for_each(b, Position(type.shape), places_of(type.shape), [&](const Position& position) {
    const Location element = locate(frame, op, position);
    const Reg value = evaluate(frame, op.operands[0], position);
    if (op.kind == OpKind::store)
      return b.when(element.inside, [&] { store_elements(b, type.dtype, value, element.address); });
    const Reg expected = compares ? evaluate(frame, op.operands.back(), position) : value;
    const Builder::Variable old = b.variable(constant(type.dtype, 0));
    b.when(element.inside,
           [&] { b.set(old, update_atomically(b, op, type.dtype, element.address, value, expected)); });
    if (!fetches) return;
    if (type.rank() > 0) return frame.tiles.at(op.result()).write(b, position, b.get(old));
    frame.scalars[op.result()] = b.get(old);
  });
}

/// A tile whose rows are runs of neighbouring elements in the view. The table points into the view
/// for a row that lies wholly inside, to a spare row in the arena for one that crosses an edge, and to
/// one shared row for all that lie outside.
class RowAccess {
 public:
  RowAccess(Frame& frame, const Op& op, int axis)
      : frame_(frame),
        b_(frame.b),
        op_(op),
        type_(frame.type(op.accessed())),
        axis_(axis),
        length_(type_.shape[axis]),
        unit_(frame.kernel().parameter(op).unit_dimension),
        columns_(places_of(type_.shape, axis)),
        rows_(without(places_of(type_.shape), columns_)) {
    const Plan::Time until = op.kind == OpKind::load ? frame.plan.last_use(op.result()) : 0;
    table_ = {type_.dtype,
              frame.allocate(type_.elements() / length_ * static_cast<int64_t>(sizeof(void*)), until),
              coordinate_strides(type_.shape, columns_), coordinate_strides(type_.shape, rows_)};
    outside_row_ = frame.allocate((type_.elements() + length_) * size_of(type_.dtype), until);

    const Reg origin = widen(b_, frame.scalars.at(op.index(unit_)));
    const auto column_at = [&](const Reg& boundary, const Reg& least) {
      return b_.intrinsic(
          "smin", {b_.intrinsic("smax", {b_.binary("sub", boundary, origin), least}), index(length_)});
    };
    begin_ = column_at(index(0), index(0));
    end_ = column_at(widen(b_, frame.scalars.at(op.window_size(unit_))), begin_);
    whole_ = b_.compare("icmp eq", b_.binary("sub", end_, begin_), index(length_));
  }

  void load() {
    const Reg in_place = frame_.plan.may_stay_in_place(op_) ? whole_ : integer({"i1"}, 0);
    const Reg any_outside = build_table(in_place, [&](const Reg& spare, const Reg& source) {
      b_.when(whole_, {}, [&] { fill(spare); });
      copy_inside(spare, source);
    });
    b_.when(any_outside, [&] { fill(outside_row_); });
    const Op* fill = frame_.plan.definition(op_.operands[0]);
    if (fill == nullptr || fill->kind != OpKind::constant || fill->attributes[0] != 0)
      table_.used_extents.clear();
    frame_.tiles.emplace(op_.result(), table_);
  }

  void store() {
    build_table(whole_, [](const Reg& /*spare*/, const Reg& /*destination*/) {});
    copy(frame_, op_.operands[0], table_);
    b_.when(whole_, {}, [&] {
      for_each(b_, Position(type_.shape), rows_, [&](const Position& row) {
        const Location destination = locate(frame_, op_, row, unit_);
        b_.when(destination.inside, [&] { copy_inside(destination.address, table_.address(b_, row)); });
      });
    });
  }

 private:
  /// Calls `prepare(spare, row in the view)` for each row that gets a spare. Tells whether any row is
  /// outside.
  Reg build_table(const Reg& in_place, const std::function<void(const Reg&, const Reg&)>& prepare) {
    const Builder::Variable used_rows = b_.variable(index(0));
    const Builder::Variable any_outside = b_.variable(integer({"i1"}, 0));
    for_each(b_, Position(type_.shape), rows_, [&](const Position& row) {
      const Location location = locate(frame_, op_, row, unit_);
      const Reg number = row.offset(b_, table_.row_strides);
      const Reg entry = b_.offset(table_.base, "ptr", number);
      const auto use_spare = [&] {
        const Reg spare = b_.offset(outside_row_, memory_element(type_.dtype),
                                    b_.binary("mul", b_.binary("add", number, 1), length_));
        b_.store(spare, entry);
        prepare(spare, location.address);
      };
      const auto inside = [&] {
        b_.set(used_rows, b_.binary("add", number, 1));
        b_.when(in_place, [&] { b_.store(location.address, entry); }, use_spare);
      };
      b_.when(location.inside, inside, [&] {
        b_.store(outside_row_, entry);
        b_.set(any_outside, integer({"i1"}, 1));
      });
    });
    if (type_.rank() == 2) {
      table_.used_extents.assign(2, b_.get(used_rows));
      table_.used_extents[axis_] = end_;
    }
    return b_.get(any_outside);
  }

  void fill(const Reg& row) {
    const auto lanes = static_cast<int>(std::min<int64_t>(length_, 2 * frame_.target.lanes()));
    const Reg value = b_.splat(frame_.scalars.at(op_.operands[0]), lanes);
    b_.loop(index(0), index(length_), lanes, [&](const Reg& column) {
      store_elements(b_, type_.dtype, value, b_.offset(row, memory_element(type_.dtype), column));
    });
  }

  /// Copies the columns of one row that lie inside the view.
  void copy_inside(const Reg& to, const Reg& from) {
    const std::string element = memory_element(type_.dtype);
    const Reg bytes = b_.binary("mul", b_.binary("sub", end_, begin_), size_of(type_.dtype));
    const Reg destination = b_.offset(to, element, begin_);
    b_.copy_bytes(destination, b_.offset(from, element, begin_), bytes);
  }

  Frame& frame_;
  Builder& b_;
  const Op& op_;
  const ir::Type& type_;
  int axis_;
  int64_t length_;
  int unit_;
  Places columns_;
  Places rows_;
  Storage table_;
  /// The spare rows follow it.
  Reg outside_row_;
  /// The columns inside the view, and whether those are all.
  Reg begin_;
  Reg end_;
  Reg whole_;
};

}  // namespace

void emit_send(Frame& frame, const Op& op) {
  Builder& b = frame.b;
  const ir::Type& type = frame.type(op.result());
  const int axis = row_axis(frame.kernel(), op).value();
  b.when(b.get(frame.was_found_packed(op.attribute(0))), {}, [&] {
    for_each(b, Position(type.shape), without(places_of(type.shape), places_of(type.shape, axis)),
             [&](const Position& row) {
               const Location start = locate(frame, op, row);
               b.when(start.inside, [&] {
                 frame.prefetches->push(b, start.address, type.shape[axis] * size_of(type.dtype));
               });
             });
  });
}

void emit_access(Frame& frame, const Op& op) {
  const std::optional<int> axis = row_axis(frame.kernel(), op);
  if (op.kind == OpKind::load)
    return axis ? RowAccess(frame, op, *axis).load() : load_each_element(frame, op);
  return axis ? RowAccess(frame, op, *axis).store() : write_each_element(frame, op);
}

}  // namespace weft::jit::cpu
