#include "weft/ops/quant/packed_experts.h"

#include <vector>

#include "weft/ops/moe/expert_pipeline.h"

namespace weft::ops {
namespace {

/// `tokens` is x or its like.
Experts checked_experts(Check& check, const PackedExperts& packed, const Tensor& tokens,
                        const DispatchPlan& plan, const Tensor& routing) {
  Experts experts{{{packed.gate}}, {{packed.down}}, Swiglu{packed.swiglu_limit}};
  if (packed.up) experts.gate_up.weights.emplace_back(*packed.up);
  check_experts(check, experts, tokens, plan, routing);
  check.positive("swiglu_limit", packed.swiglu_limit);
  return experts;
}

}  // namespace

PackedExpertsResult packed_experts(const Tensor& x, const PackedExperts& experts, const DispatchPlan& plan,
                                   const Tensor& routing) {
  Check check("packed_experts");
  const auto [out, saved] = run_experts(checked_experts(check, experts, x, plan, routing), x, plan, routing);
  const std::vector<Tensor> inputs = saved.inputs_of(Swiglu());
  return {out, {plan, routing, inputs[0], inputs[1]}};
}

FusedExpertsGradients packed_experts_backward(const Tensor& dout, const PackedExperts& experts,
                                              const PackedExpertsCache& cache) {
  Check check("packed_experts_backward");
  check.floats("the cache's gate", cache.gate, {cache.plan.groups.rows(), Check::kAny});
  check.tensor("dout", dout, {cache.plan.token_rows.size(0), Check::kAny}, cache.gate.dtype());
  const Experts checked = checked_experts(check, experts, dout, cache.plan, cache.routing);
  check.shape("the cache's gate", cache.gate, {Check::kAny, experts.down.weights.inputs()});
  return run_experts_backward(checked, dout, {}, cache.plan, cache.routing,
                              {.preactivations = {cache.gate, cache.up}}, {});
}

}  // namespace weft::ops
