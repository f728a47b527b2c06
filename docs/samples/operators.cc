// The samples of operators.md.
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/moe/route.h"
#include "weft/ops/moe/swiglu_experts.h"

using namespace weft;

// x is [tokens, hidden], and router is [experts, hidden].
Tensor moe_layer(const Tensor& x, const Tensor& router, const ops::ExpertWeights& experts) {
  const auto [ids, weights] =
      ops::route_for_training(ops::matmul(x, router.transposed()), {.top_k = 8, .renormalize = true});
  return ops::fused_experts(x, experts, ops::plan_dispatch(ids, router.size(0)), weights).out;
}

void step_by_step(const Tensor& x, const Tensor& logits, const Tensor& gate, const Tensor& up,
                  const Tensor& down, const Tensor& dout) {
  const ops::SwiGluExperts experts(gate, up, down);
  const ops::RouteOptions options{.top_k = 2, .renormalize = true};
  const ops::Routing routing = ops::route_for_training(logits, options);
  const ops::Dispatched dispatched(x, routing, logits.size(1));
  const auto [y, cache] = experts.forward_training(dispatched.rows());
  const Tensor out = dispatched.combine(y);

  const auto [dy, dweights] = dispatched.combine_backward(dout, y);
  const ops::ExpertsGradients gradients = experts.backward(dy, cache, {.down = false});
  const Tensor dx = dispatched.backward(gradients.input);
  const Tensor dlogits = ops::selected_router_backward(dweights, logits, routing.ids, options.weighting());
}
