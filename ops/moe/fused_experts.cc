#include "weft/ops/moe/fused_experts.h"

#include "weft/ops/moe/expert_pipeline.h"

namespace weft::ops {
namespace {

Experts float_experts(Check& check, const Tensor& x, const ExpertWeights& weights, const DispatchPlan& plan,
                      const Tensor& routing) {
  Experts experts{{{weights.gate_up}}, {{weights.down}}, Swiglu{weights.swiglu_limit}};
  check_experts(check, experts, x, plan, routing);
  check.positive("swiglu_limit", weights.swiglu_limit);
  return experts;
}

}  // namespace

FusedExpertsResult fused_experts(const Tensor& x, const ExpertWeights& weights, const DispatchPlan& plan,
                                 const Tensor& routing) {
  Check check("fused_experts");
  const auto [out, saved] = run_experts(float_experts(check, x, weights, plan, routing), x, plan, routing);
  return {out, saved.preactivations.front()};
}

FusedExpertsGradients fused_experts_backward(const Tensor& dout, const Tensor& x,
                                             const ExpertWeights& weights, const DispatchPlan& plan,
                                             const Tensor& routing, const Tensor& preactivations,
                                             const Destination& dgate_up, const Destination& ddown) {
  Check check("fused_experts_backward");
  const Experts experts = float_experts(check, x, weights, plan, routing);
  check.tensor("dout", dout, x.shape(), x.dtype());
  check.tensor("preactivations", preactivations, {plan.groups.rows(), weights.gate_up.size(1)}, x.dtype());
  if (dgate_up.wanted()) check.floats("dgate_up", dgate_up.tensor, weights.gate_up.shape());
  if (ddown.wanted()) check.floats("ddown", ddown.tensor, weights.down.shape());
  return run_experts_backward(experts, dout, x, plan, routing, {.preactivations = {preactivations}},
                              {.gate_up = {.weights = {dgate_up}}, .down = {.weights = {ddown}}});
}

}  // namespace weft::ops
