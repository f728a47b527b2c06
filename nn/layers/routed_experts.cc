#include "weft/nn/layers/routed_experts.h"

#include <optional>

#include "weft/dsl/error.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/experts.h"

namespace weft::nn {

RoutedExperts::RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const Placement& placement)
    : gate_up(placement.declare({experts, 2 * width, hidden})),
      down(placement.declare({experts, hidden, width})),
      count_(experts) {}

void RoutedExperts::members(const Visitor& visit) {
  if (packed_) {
    visit(packed_->up ? "gate" : "gate_up", packed_->gate);
    if (packed_->up) visit("up", *packed_->up);
    visit("down", packed_->down);
  } else {
    visit("gate_up", gate_up);
    visit("down", down);
  }
  visit_adapters(visit, gate_up_adapters);
  visit_adapters(visit, down_adapters);
}

void RoutedExperts::quantize(const Quantization& quantization) {
  if (packed_) throw ValueError("RoutedExperts: they are quantized already");
  const auto declare = [&](const Shape& shape) {
    return PackedParameters(quantization, shape, down.value().device());
  };
  const Shape& both = gate_up.value().shape();
  const Shape half{both[0], both[1] / 2, both[2]};
  packed_ = packs_gate_and_up_together(quantization.scheme)
                ? Packed{declare(both), {}, declare(down.value().shape())}
                : Packed{declare(half), declare(half), declare(down.value().shape())};
  gate_up = down = Parameter();
}

Variable RoutedExperts::forward(const Variable& x, const Routed& routed) const {
  if (exchange) return exchange(x, routed, std::bind_front(&RoutedExperts::compute, this));
  return compute(x, ops::plan_dispatch(routed.ids, count_), routed.weights);
}

Variable RoutedExperts::compute(const Variable& x, const ops::DispatchPlan& plan,
                                const Variable& weights) const {
  const ops::RowGroups& groups = plan.groups;
  std::optional<ops::PackedExperts> packed;
  if (packed_) packed = packed_->weights(groups.count(), x.value().size(1), swiglu_limit);
  if (gate_up_adapters.empty() && down_adapters.empty())
    return packed ? experts(x, plan, weights, *packed)
                  : experts(x, plan, weights, gate_up, down, swiglu_limit);

  const Variable rows = dispatch(x, plan);
  Variable h =
      packed ? grouped_linear(rows, packed->gate.weights, groups) : grouped_linear(rows, gate_up, groups);
  if (packed && packed->up) h = join_columns({h, grouped_linear(rows, packed->up->weights, groups)});
  const Variable active = swiglu(with_updates(gate_up_adapters, h, rows, &groups), swiglu_limit);
  const Variable y =
      packed ? grouped_linear(active, packed->down.weights, groups) : grouped_linear(active, down, groups);
  return combine(with_updates(down_adapters, y, active, &groups), plan, weights);
}

ops::PackedExperts RoutedExperts::Packed::weights(int64_t experts, int64_t hidden, float swiglu_limit) const {
  const int64_t width = down.capacity() / (experts * hidden);
  const Shape first{experts, up ? width : 2 * width, hidden};
  ops::PackedExperts all{.gate = {gate.weights(first)},
                         .down = {down.weights({experts, hidden, width})},
                         .swiglu_limit = swiglu_limit};
  if (up) all.up = {up->weights(first)};
  return all;
}

}  // namespace weft::nn
