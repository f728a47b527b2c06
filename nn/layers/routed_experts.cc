#include "weft/nn/layers/routed_experts.h"

#include "weft/nn/functions.h"

namespace weft::nn {

RoutedExperts::RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const Placement& placement)
    : gate_up(placement.declare({experts, 2 * width, hidden})),
      down(placement.declare({experts, hidden, width})) {}

void RoutedExperts::members(const Visitor& visit) {
  visit("gate_up", gate_up);
  visit("down", down);
}

Variable RoutedExperts::forward(const Variable& x, const Routed& routed) const {
  const Local local = [this](const Variable& tokens, const ops::DispatchPlan& plan, const Variable& weights) {
    return experts(tokens, plan, weights, gate_up, down);
  };
  if (exchange) return exchange(x, routed, local);
  return local(x, ops::plan_dispatch(routed.ids, down.value().size(0)), routed.weights);
}

}  // namespace weft::nn
