#include "weft/jit/cuda/passes/read_ahead.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "weft/jit/passes/dead_code.h"
#include "weft/jit/passes/renaming.h"

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

/// The loads of `body` that can be read early and are worth it.
std::set<Value> early_indices(const ir::Kernel& kernel, const ir::Region& body) {
  std::set<Value> addresses;
  for (const Op& op : std::views::reverse(body.ops)) {
    if (op.kind == OpKind::load || (ir::is_pointwise(op.kind) && addresses.contains(op.result())))
      addresses.insert(op.operands.begin(), op.operands.end());
  }
  std::set<Value> indices;
  std::set<Value> unknown(body.parameters.begin() + 1, body.parameters.end());
  for (const Op& op : body.ops) {
    const bool known =
        std::ranges::none_of(op.operands, [&](Value value) { return unknown.contains(value); });
    if (known && op.kind == OpKind::load && kernel.parameter(op).kind == ir::Parameter::Kind::in &&
        addresses.contains(op.result()))
      indices.insert(op.result());
    if (!known || !ir::is_pointwise(op.kind)) unknown.insert(op.results.begin(), op.results.end());
  }
  return indices;
}

/// Appends to `to` a load of `index` for another value of the counter, and what that load needs. An
/// iteration that never runs does no harm: arithmetic cannot trap, and a load outside its view only fills.
Value read_at(ir::Kernel& kernel, const ir::Region& body, Value index, Value counter, std::vector<Op>& to) {
  std::set<Value> needed{index};
  std::vector<Op> steps;
  for (const Op& op : std::views::reverse(body.ops)) {
    if (op.results.empty() || !needed.contains(op.result())) continue;
    needed.insert(op.operands.begin(), op.operands.end());
    steps.push_back(op);
  }
  Renaming names;
  names.add(body.parameters[0], counter);
  for (Op& op : std::views::reverse(steps)) {
    names.apply(op.operands);
    names.add(op.result(), kernel.add_value(kernel.type(op.result())));
    names.apply(op.results);
    to.push_back(std::move(op));
  }
  return names[index];
}

/// Turns each early index into a carried value, whose first load goes to the end of `before`.
void rotate(ir::Kernel& kernel, Op& loop, std::vector<Op>& before) {
  ir::Region& body = loop.regions[0];
  const std::set<Value> indices = early_indices(kernel, body);
  if (indices.empty()) return;
  const Value counter = body.parameters[0];
  const Value step = kernel.add_value(kernel.type(counter));
  const Value next = kernel.add_value(kernel.type(counter));
  std::vector<Op> ops{{.kind = OpKind::constant, .results = {step}, .attributes = {loop.attributes[0]}},
                      {.kind = OpKind::add, .operands = {counter, step}, .results = {next}}};
  for (const Value index : indices) {
    loop.operands.push_back(read_at(kernel, body, index, loop.operands[0], before));
    loop.results.push_back(kernel.add_value(kernel.type(index)));
    body.parameters.push_back(index);
    body.yields.push_back(read_at(kernel, body, index, next, ops));
  }
  std::ranges::copy_if(body.ops, std::back_inserter(ops), [&](const Op& op) {
    return op.kind != OpKind::load || !indices.contains(op.result());
  });
  body.ops = std::move(ops);
}

void rotate_within(ir::Kernel& kernel, ir::Region& region) {
  for (Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& nested : op.regions) rotate_within(kernel, nested);
    if (op.kind == OpKind::for_loop && op.attribute(1) > 0) rotate(kernel, op, region.ops);
    region.ops.push_back(std::move(op));
  }
}

}  // namespace

ir::Kernel read_indices_ahead(ir::Kernel kernel) {
  rotate_within(kernel, kernel.body);
  return remove_dead_code(std::move(kernel));
}

}  // namespace weft::jit::cuda
