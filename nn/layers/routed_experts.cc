#include "weft/nn/layers/routed_experts.h"

#include <absl/strings/str_cat.h>

namespace weft::nn {

RoutedExperts::RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const ParameterFactory& factory)
    : count_(experts) {
  const Units units{width, absl::StrCat("the experts' width of ", width)};
  gate_up = factory.weight_of(
      {hidden, {{"gate", width}, {"up", width}}, "experts", TensorParallel::column, units, experts});
  down = factory.weight_of({width, {{"down", hidden}}, "experts", TensorParallel::row, units, experts});
}

void RoutedExperts::members(const Visitor& visit) {
  if (packed_) {
    visit(packed_->up ? "gate" : "gate_up", packed_->gate);
    if (packed_->up) visit("up", *packed_->up);
    visit("down", packed_->down);
  } else {
    visit("gate_up", gate_up);
    visit("down", down);
  }
  if (gate_up_bias.value().defined()) visit("gate_up_bias", gate_up_bias);
  visit_adapters(visit, gate_up_adapters);
  visit_adapters(visit, down_adapters);
}

void RoutedExperts::apply_adaptation(const Adaptation& adaptation) {
  gate_up_adapters = adapters_for(gate_up, adaptation);
  down_adapters = adapters_for(down, adaptation);
  if (!adaptation.experts) return;
  const Quantization& quantization = *adaptation.experts;
  const bool is_fused = PackedParameters::joins_gate_and_up(quantization, down.value().size(2));
  const int64_t rows = gate_up.value().size(1) / (is_fused ? 1 : 2);
  packed_ = Packed{{quantization, gate_up, rows}, {}, {quantization, down, down.value().size(1)}};
  if (!is_fused) packed_->up.emplace(quantization, gate_up, rows);
  gate_up = down = Parameter();
}

Variable RoutedExperts::forward(const Variable& x, const Routed& routed) const {
  // All parts of the tokens share one draw of the adapters' dropout.
  std::optional<std::array<ExpertProjection, 2>> both;
  const LocalExperts local = [&](const Variable& tokens, const ops::DispatchPlan& plan,
                                 const Variable& weights,
                                 const std::shared_ptr<ops::DeferredWork>& deferred) {
    if (!both) both = projections(plan.groups.count(), x.value().size(1));
    return experts(tokens, plan, weights, both->front(), both->back(), activation, gate_up_bias, deferred);
  };
  return exchange_ ? exchange_(x, routed, count_, local)
                   : local(x, ops::plan_dispatch(routed.ids, count_), routed.weights, {});
}

std::array<ExpertProjection, 2> RoutedExperts::projections(int64_t count, int64_t hidden) const {
  // The parameters may have been cut, so the width is read from them.
  const int64_t width = packed_ ? packed_->down.capacity() / (count * hidden) : down.value().size(2);
  const int64_t outputs = activation.inputs() * width;
  ExpertProjection first{{gate_up.value()}, gate_up.gradient(), for_pass(gate_up_adapters, outputs)};
  ExpertProjection second{{down.value()}, down.gradient(), for_pass(down_adapters, hidden)};
  if (packed_) {
    const Shape shape{count, packed_->up ? width : outputs, hidden};
    first.weights = {ops::PackedProjection{packed_->gate.weights(shape)}};
    if (packed_->up) first.weights.emplace_back(ops::PackedProjection{packed_->up->weights(shape)});
    second.weights = {ops::PackedProjection{packed_->down.weights({count, hidden, width})}};
  }
  return {first, second};
}

}  // namespace weft::nn
