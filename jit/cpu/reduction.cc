#include "weft/jit/cpu/reduction.h"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <vector>

#include "weft/jit/cpu/arithmetic.h"
#include "weft/jit/cpu/expression.h"

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::Value;

/// Applies the operation's region to each lane.
Regs combine(Frame& frame, const Op& op, const Regs& left, const Regs& right) {
  const ir::Region& region = op.regions[0];
  std::unordered_map<Value, Reg> values;
  for (size_t i = 0; i < left.size(); ++i) {
    values[region.parameters[i]] = left[i];
    values[region.parameters[left.size() + i]] = right[i];
  }
  const auto find = [&](const ir::Values& names) {
    Regs found;
    for (const Value name : names) found.push_back(values.at(name));
    return found;
  };
  for (const Op& step : region.ops) {
    const DType dtype = frame.type(step.result()).dtype;
    values[step.result()] = step.kind == ir::OpKind::constant
                                ? frame.b.splat(constant(dtype, step.attributes[0]), left[0].type.lanes)
                                : elementwise(frame.b, step.kind, frame.type(step.operands.back()).dtype,
                                              dtype, find(step.operands));
  }
  return find(region.yields);
}

/// Combines the operands' elements along `places`, in order, shows `visit` each prefix, and gives the last.
Regs accumulate(Frame& frame, const Op& op, const Position& start, const Places& places,
                const std::function<void(const Position&, const Regs&)>& visit = {}) {
  Builder& b = frame.b;
  std::vector<Builder::Variable> totals;
  for (const Value operand : op.operands) {
    totals.push_back(
        b.variable(Reg{{register_element(frame.type(operand).dtype), start.lanes}, "zeroinitializer"}));
  }
  const auto read_totals = [&] {
    Regs values;
    for (const Builder::Variable& total : totals) values.push_back(b.get(total));
    return values;
  };
  const auto write_totals = [&](const Regs& values) {
    for (size_t i = 0; i < totals.size(); ++i) b.set(totals[i], values[i]);
  };
  for_each(b, start, places, [&](const Position& position) {
    Regs elements;
    for (const Value operand : op.operands) elements.push_back(evaluate(frame, operand, position));
    // A combiner comes with no identity to start from.
    const Reg step = position.offset(b, coordinate_strides(frame.type(op.operands[0]).shape, places));
    b.when(
        b.compare("icmp eq", step, index(0)), [&] { write_totals(elements); },
        [&] { write_totals(combine(frame, op, read_totals(), elements)); });
    if (visit) visit(position, read_totals());
  });
  return read_totals();
}

/// Halves the lanes, by combining those whose numbers differ only in `bit`.
Regs combine_lanes(Frame& frame, const Op& op, const Regs& values, int bit) {
  const auto side = [&](int which) {
    std::vector<int> picks;
    for (int lane = 0; lane < values[0].type.lanes; ++lane) {
      if ((lane >> bit & 1) == which) picks.push_back(lane);
    }
    Regs halves;
    for (const Reg& value : values) halves.push_back(frame.b.shuffle(value, picks));
    return halves;
  };
  const Regs left = side(0);
  return combine(frame, op, left, side(1));
}

void write_results(Frame& frame, const Op& op, const Position& position, const Regs& values) {
  for (size_t i = 0; i < values.size(); ++i)
    frame.tiles.at(op.results[i]).write(frame.b, position, values[i]);
}

}  // namespace

void emit_reduce(Frame& frame, const Op& op) {
  for (const Value result : op.results) frame.home(result);
  const Shape& shape = frame.type(op.operands[0]).shape;
  const Places axis = places_of(shape, op.attribute(0));
  const Places others = without(places_of(shape), axis);
  // Several vectors at a time hide the combiner's latency.
  const Places lanes =
      first(places_of(shape), ir::log2_of(frame.target.lanes()) + (op.operands.size() == 1 ? 2 : 1));
  for_each(frame.b, Position(shape).with_lanes(lanes), without(others, lanes), [&](const Position& start) {
    Regs totals = accumulate(frame, op, start, without(axis, lanes));
    for (int bit = static_cast<int>(lanes.size()); bit-- > 0;) {
      if (std::ranges::count(axis, bit) > 0) totals = combine_lanes(frame, op, totals, bit);
    }
    write_results(frame, op, start.with_lanes(without(lanes, axis)).selected(others), totals);
  });
}

void emit_scan(Frame& frame, const Op& op) {
  for (const Value result : op.results) frame.home(result);
  const Shape& shape = frame.type(op.operands[0]).shape;
  const Places axis = places_of(shape, op.attribute(0));
  const Places others = without(places_of(shape), axis);
  const int vector = ir::log2_of(frame.target.lanes());
  const Places lanes = first(others, axis.empty() ? vector : std::min(vector, axis[0]));
  for_each(frame.b, Position(shape).with_lanes(lanes), without(others, lanes), [&](const Position& start) {
    accumulate(frame, op, start, axis, [&](const Position& position, const Regs& prefixes) {
      write_results(frame, op, position, prefixes);
    });
  });
}

void emit_histogram(Frame& frame, const Op& op) {
  Builder& b = frame.b;
  const Storage& counts = frame.home(op.result());
  const int64_t bins = frame.type(op.result()).elements();
  b.loop(bins, [&](const Reg& bin) { b.store(constant(i32, 0), b.offset(counts.base, "i32", bin)); });
  const Shape& shape = frame.type(op.operands[0]).shape;
  for_each(b, Position(shape), places_of(shape), [&](const Position& position) {
    const Reg bin = evaluate(frame, op.operands[0], position);
    b.when(b.compare("icmp ult", bin, constant(i32, bins)), [&] {
      const Reg count = b.offset(counts.base, "i32", bin);
      b.store(b.binary("add", b.load({"i32"}, count), 1), count);
    });
  });
}

}  // namespace weft::jit::cpu
