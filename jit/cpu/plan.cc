#include "weft/jit/cpu/plan.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

/// Shorter rows cost more in their table than they save.
constexpr int64_t kMinRowLength = 8;

bool can_fuse(OpKind kind) {
  return kind == OpKind::iota || kind == OpKind::lookup || ir::is_elementwise(kind) ||
         ir::is_rearrangement(kind);
}

/// Whether computing it again costs no more than reading it back.
bool is_cheap(OpKind kind) {
  return kind == OpKind::iota || kind == OpKind::cast || kind == OpKind::bitcast ||
         (ir::is_rearrangement(kind) && kind != OpKind::concat);
}

bool reach_the_same_elements(const Op& a, const Op& b) {
  return a.access == b.access && !a.access.gathers() &&
         std::ranges::equal(a.operands | std::views::drop(1), b.operands | std::views::drop(1));
}

/// Yields a copy, in the form of a reshape, of each tile that could not be computed straight into the
/// place where its loop or branch wants it.
void isolate_yields(ir::Region& region, ir::Kernel& kernel) {
  std::unordered_set<Value> own;
  for (const Op& op : region.ops) {
    if (can_fuse(op.kind) || op.kind == OpKind::dot) own.insert(op.result());
  }
  for (Value& yielded : region.yields) {
    if (kernel.type(yielded).rank() == 0 || own.erase(yielded) > 0) continue;
    const Value copy = kernel.add_value(kernel.type(yielded));
    region.ops.push_back({.kind = OpKind::reshape, .operands = {yielded}, .results = {copy}});
    yielded = copy;
  }
}

}  // namespace

std::optional<int> row_axis(const ir::Kernel& kernel, const Op& access) {
  const int8_t unit = kernel.parameter(access).unit_dimension;
  if (access.kind == OpKind::atomic || unit < 0) return std::nullopt;
  const std::vector<ir::Access::Dimension>& dimensions = access.access.dimensions;
  if (dimensions[unit].kind != ir::Access::Kind::span) return std::nullopt;
  const int axis = dimensions[unit].axis;
  if (kernel.type(access.accessed()).shape[axis] < kMinRowLength) return std::nullopt;
  for (int d = 0; d < std::ssize(dimensions); ++d) {
    const Shape& indices = kernel.type(access.index(d)).shape;
    const bool spans_too = dimensions[d].kind == ir::Access::Kind::span && dimensions[d].axis == axis;
    if (d != unit && (spans_too || (!indices.empty() && indices[axis] > 1))) return std::nullopt;
  }
  return axis;
}

Plan::Plan(ir::Kernel kernel) : kernel_(std::move(kernel)) {
  ir::walk(kernel_.body, [&](Op& op) {
    for (ir::Region& region : op.regions) isolate_yields(region, kernel_);
  });
  definitions_ = ir::definitions(kernel_);
  values_.resize(kernel_.types.size());
  number(kernel_.body, nullptr);
  decide(kernel_.body);
}

void Plan::number(const ir::Region& region, const Op* loop) {
  for (const Value parameter : region.parameters) values_[parameter].loop = loop;
  for (const Op& op : region.ops) {
    const Time start = clock_++;
    for (const ir::Region& nested : op.regions) number(nested, op.kind == OpKind::branch ? loop : &op);
    spans_[&op] = {start, clock_++, loop};
    for (const Value result : op.results) values_[result].loop = loop;
  }
}

/// Goes backwards, so that a tile's readers are known when its turn comes.
void Plan::decide(const ir::Region& region) {
  for (const Value yielded : region.yields) values_[yielded].needs_memory = true;
  for (const Op& op : std::views::reverse(region.ops)) {
    for (const ir::Region& nested : op.regions) decide(nested);
    if (can_fuse(op.kind)) values_[op.result()].fused = should_fuse(op);
    for (size_t operand = 0; operand < op.operands.size(); ++operand) add_readers(op, operand);
  }
}

bool Plan::should_fuse(const Op& op) const {
  const Use& use = values_[op.result()];
  const int rank = kernel_.type(op.result()).rank();
  if (rank == 0 || use.needs_memory) return false;
  if (op.kind == OpKind::transpose && op.attributes.back() != rank - 1 && use.needs_row_order) return false;
  return is_cheap(op.kind) || std::ranges::all_of(use.readers, [&](const Reader& reader) {
           return reader.op == use.readers[0].op && !reader.scattered && loop_around(*reader.op) == use.loop;
         });
}

Plan::Reader Plan::direct_reader(const Op& op, size_t operand) const {
  if (op.access.parameter >= 0) {
    const std::optional<int> axis = row_axis(kernel_, op);
    const bool streams = operand == 0 && axis == kernel_.type(op.accessed()).rank() - 1;
    return {&op, operand == 0, !streams};
  }
  const bool in_step =
      ir::is_elementwise(op.kind) || op.kind == OpKind::reshape || (op.kind == OpKind::dot && operand == 2);
  const bool scattered = op.kind == OpKind::broadcast || op.kind == OpKind::transpose ||
                         op.kind == OpKind::concat || op.kind == OpKind::scan || op.kind == OpKind::histogram;
  return {&op, in_step, scattered};
}

void Plan::add_readers(const Op& op, size_t operand) {
  Use& use = values_[op.operands[operand]];
  if (op.kind == OpKind::lookup && operand == 0) use.needs_memory = true;
  if (!(op.kind == OpKind::dot && operand < 2) && op.kind != OpKind::store) use.needs_row_order = true;

  const Reader direct = direct_reader(op, operand);
  const auto add = [&](const Reader& reader) {
    if (std::ranges::count(use.readers, reader) == 0) use.readers.push_back(reader);
  };
  if (!can_fuse(op.kind) || !is_fused(op.result())) return add(direct);
  for (const Reader& reader : values_[op.result()].readers) {
    add({reader.op, reader.in_step && direct.in_step, reader.scattered || direct.scattered});
  }
}

/// A reader in a loop that the tile was made before needs it until that loop ends.
Plan::Time Plan::time_of(const Reader& reader, Value value) const {
  Time time = start(*reader.op);
  for (const Op* loop = loop_around(*reader.op); loop != values_[value].loop; loop = loop_around(*loop)) {
    time = end(*loop);
  }
  return time;
}

Plan::Time Plan::last_use(Value value) const {
  Time last = 0;
  for (const Reader& reader : values_[value].readers) last = std::max(last, time_of(reader, value));
  return last;
}

bool Plan::is_spent_by(Value value, const Op& op) const {
  return std::ranges::all_of(values_[value].readers, [&](const Reader& reader) {
    const Time time = time_of(reader, value);
    return time < start(op) || (time == start(op) && reader.in_step);
  });
}

bool Plan::may_overwrite(Value parameter, Value yielded) const {
  return is_spent_by(parameter, *definition(yielded));
}

bool Plan::may_stay_in_place(const Op& load) const {
  const Time last = last_use(load.result());
  bool safe = true;
  ir::walk(kernel_.body, [&](const Op& op) {
    if (!op.writes_view() || start(op) < start(load) || start(op) > last) return;
    // After a release, another instance may write the tile's elements.
    if (op.orders() && kernel_.parameter(load).kind == ir::Parameter::Kind::in_out) safe = false;
    if (op.access.parameter != load.access.parameter) return;
    safe = safe && reach_the_same_elements(load, op) && is_spent_by(load.result(), op);
  });
  return safe;
}

}  // namespace weft::jit::cpu
