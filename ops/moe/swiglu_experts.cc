#include "weft/ops/moe/swiglu_experts.h"

#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::ops {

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
  Cache cache{x, expert_projection(x, gate_, strategy).values(),
              expert_projection(x, up_, strategy).values()};
  Tensor y = expert_projection(x.with_values(swiglu(cache.gate, cache.up)), down_, strategy).values();
  return {std::move(y), std::move(cache)};
}

ExpertsGradients SwiGluExperts::backward(const Tensor& dy, const Cache& cache, ExpertsWanted wanted,
                                         GroupedStrategy strategy) const {
  Check check("SwiGluExperts::backward");
  check.tensor("the cache's gate", cache.gate, {Check::kAny, gate_.size(1)}, gate_.dtype());
  check.tensor("dy", dy, {cache.gate.size(0), gate_.size(2)}, gate_.dtype());

  const SwigluWanted branches{.gate = wanted.input || wanted.gate, .up = wanted.input || wanted.up};
  const ProjectionWanted of_down{.input = branches.gate || branches.up, .weights = wanted.down};
  // Only the weights' gradient reads the activations. Without it, any rows of their shape serve.
  const ExpertRows activations = cache.x.with_values(wanted.down ? swiglu(cache.gate, cache.up) : cache.gate);
  const ProjectionGradients down = expert_projection_backward(dy, activations, down_, of_down, strategy);
  if (!of_down.input) return {.down = down.weights};

  const SwigluGradients dh = swiglu_backward(down.input, cache.gate, cache.up, branches);
  const auto branch = [&](const Tensor& gradient, const Tensor& weights, bool wants_weights) {
    if (!gradient.defined()) return ProjectionGradients{};
    return expert_projection_backward(gradient, cache.x, weights, {wanted.input, wants_weights}, strategy);
  };
  const ProjectionGradients gate = branch(dh.gate, gate_, wanted.gate);
  const ProjectionGradients up = branch(dh.up, up_, wanted.up);
  if (wanted.input) add_into(up.input, {gate.input, /*accumulate=*/true});
  return {gate.input, gate.weights, up.weights, down.weights};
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
