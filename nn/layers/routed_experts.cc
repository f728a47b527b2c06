#include "weft/nn/layers/routed_experts.h"

#include "weft/dsl/error.h"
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
  const int64_t count = plan.groups.count();
  const int64_t hidden = x.value().size(1);
  // The parameters may have been cut, so the width is read from them.
  const int64_t width = packed_ ? packed_->down.capacity() / (count * hidden) : down.value().size(2);
  const ops::Activation activation = ops::Swiglu{swiglu_limit};
  const int64_t outputs = activation.inputs() * width;
  ExpertProjection first{{gate_up.value()}, gate_up.gradient(), for_pass(gate_up_adapters, outputs)};
  ExpertProjection second{{down.value()}, down.gradient(), for_pass(down_adapters, hidden)};
  if (packed_) {
    const Shape shape{count, packed_->up ? width : outputs, hidden};
    first.weights = {ops::PackedProjection{packed_->gate.weights(shape)}};
    if (packed_->up) first.weights.emplace_back(ops::PackedProjection{packed_->up->weights(shape)});
    second.weights = {ops::PackedProjection{packed_->down.weights({count, hidden, width})}};
  }
  return experts(x, plan, weights, first, second, activation);
}

}  // namespace weft::nn
