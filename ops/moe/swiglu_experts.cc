#include "weft/ops/moe/swiglu_experts.h"

#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/moe/expert_pipeline.h"

namespace weft::ops {
namespace {

Check check_expert_rows(const ExpertRows& x, const Tensor& gate) {
  Check check("SwiGluExperts");
  check.present("x", x.values());
  check.tensor("gate", gate, {x.experts(), Check::kAny, x.values().size(1)}, x.values().dtype());
  return check;
}

}  // namespace

SwiGluExperts::SwiGluExperts(Tensor gate, Tensor up, Tensor down)
    : gate_(std::move(gate)), up_(std::move(up)), down_(std::move(down)) {
  Check check("SwiGluExperts");
  check.floats("gate", gate_, {Check::kAny, Check::kAny, Check::kAny});
  if (gate_.elements() == 0)
    throw ShapeError(check.message("gate has shape " + to_string(gate_.shape()) + ", needs positive sizes"));
  check.tensor("up", up_, gate_.shape(), gate_.dtype());
  check.tensor("down", down_, gate_.transposed().shape(), gate_.dtype());
}

Tensor SwiGluExperts::forward(const Tensor& x, const Tensor& logits, const RouteOptions& options,
                              GroupedStrategy strategy) const {
  check_inputs(x, logits);
  return layer(x, route(logits, options), strategy);
}

Tensor SwiGluExperts::forward_sigmoid_grouped(const Tensor& x, const Tensor& logits, const Tensor& bias,
                                              const RouteOptions& options, GroupedStrategy strategy) const {
  check_inputs(x, logits);
  return layer(x, route_sigmoid_grouped(logits, bias, options), strategy);
}

SwiGluExperts::TrainingResult SwiGluExperts::forward_training(const ExpertRows& x,
                                                              GroupedStrategy strategy) const {
  check_expert_rows(x, gate_);
  const auto [y, saved] =
      run_expert_rows({{{gate_, up_}}, {{down_}}, Swiglu(), strategy}, {x.values(), x.groups()});
  return {y, {x, saved.preactivations[0], saved.preactivations[1]}};
}

ExpertsGradients SwiGluExperts::backward(const Tensor& dy, const Cache& cache, ExpertsWanted wanted,
                                         GroupedStrategy strategy) const {
  Check check = check_expert_rows(cache.x, gate_);
  const Tensor& x = cache.x.values();
  check.tensor("the cache's gate", cache.gate, {x.size(0), gate_.size(1)}, x.dtype());
  check.tensor("the cache's up", cache.up, cache.gate.shape(), x.dtype());
  check.tensor("dy", dy, x.shape(), x.dtype());

  const auto gradient = [](bool is_wanted, const Tensor& weights) {
    return Destination{is_wanted ? Tensor::empty(weights.shape(), f32, weights.device()) : Tensor()};
  };
  const Destination gate = gradient(wanted.gate, gate_);
  const Destination up = gradient(wanted.up, up_);
  const Destination down = gradient(wanted.down, down_);
  const RowGroups& groups = cache.x.groups();
  const FusedExpertsGradients rows = run_expert_rows_backward(
      {{{gate_, up_}}, {{down_}}, Swiglu(), strategy}, {dy, groups}, {x, groups}, {},
      {.preactivations = {cache.gate, cache.up}},
      {.gate_up = {.weights = {gate, up}}, .down = {.weights = {down}}, .wants_input = wanted.input});
  return {rows.x, gate.tensor, up.tensor, down.tensor};
}

void SwiGluExperts::check_inputs(const Tensor& x, const Tensor& logits) const {
  Check check("SwiGluExperts");
  check.present("gate", gate_);
  check.tensor("x", x, {Check::kAny, gate_.size(2)}, gate_.dtype());
  check.floats("logits", logits, {x.size(0), gate_.size(0)});
}

Tensor SwiGluExperts::layer(const Tensor& x, const Routing& routing, GroupedStrategy strategy) const {
  const Dispatched dispatched(x, routing, gate_.size(0));
  return dispatched.combine(forward_training(dispatched.rows(), strategy).y);
}

}  // namespace weft::ops
