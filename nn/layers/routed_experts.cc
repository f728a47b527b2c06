#include "weft/nn/layers/routed_experts.h"

#include <optional>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/expert_functions.h"
#include "weft/nn/functions.h"

namespace weft::nn {

RoutedExperts::RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const Placement& placement)
    : gate_up(placement.declare({experts, 2 * width, hidden})),
      down(placement.declare({experts, hidden, width})),
      count_(experts) {}

void RoutedExperts::members(const Visitor& visit) {
  if (packed_.empty()) {
    visit("gate_up", gate_up);
    visit("down", down);
  } else {
    visit(packed_.size() == 2 ? "gate_up" : "gate", packed_.front());
    if (packed_.size() == 3) visit("up", packed_[1]);
    visit("down", packed_.back());
  }
  visit_adapters(visit, gate_up_adapters);
  visit_adapters(visit, down_adapters);
}

void RoutedExperts::quantize(const Quantization& quantization) {
  if (!packed_.empty()) throw ValueError("RoutedExperts: they are quantized already");
  const Device device = down.value().device();
  const int parts = packs_gate_and_up_together(quantization.scheme) ? 1 : 2;
  Shape shape = gate_up.value().shape();
  shape[1] /= parts;
  std::vector<PackedParameters> packed;
  for (int part = 0; part <= parts; ++part)
    packed.emplace_back(quantization, part < parts ? shape : down.value().shape(), device);
  packed_ = std::move(packed);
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
  if (!packed_.empty()) packed = packed_weights(groups.count(), x.value().size(1));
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

ops::PackedExperts RoutedExperts::packed_weights(int64_t experts, int64_t hidden) const {
  const int64_t width = packed_.back().capacity() / (experts * hidden);
  const bool apart = packed_.size() == 3;
  const Shape first{experts, apart ? width : 2 * width, hidden};
  ops::PackedExperts weights{.gate = {packed_.front().weights(first)},
                             .down = {packed_.back().weights({experts, hidden, width})},
                             .swiglu_limit = swiglu_limit};
  if (apart) weights.up = {packed_[1].weights(first)};
  return weights;
}

}  // namespace weft::nn
