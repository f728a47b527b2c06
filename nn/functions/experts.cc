#include "weft/nn/functions/experts.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/ops/check.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/moe/fused_experts.h"

namespace weft::nn {

Variable dispatch(const Variable& x, const ops::DispatchPlan& plan) {
  const Tensor rows = ops::dispatch(x.value(), plan);
  if (!Tape::tracks(x)) return Variable(rows);
  return Tape::record(
      rows, [plan, dx = x.gradient()](const Tensor& drows) { dx.add(ops::dispatch_backward(drows, plan)); });
}

Variable combine(const Variable& rows, const ops::DispatchPlan& plan, const Variable& routing) {
  const Tensor out = ops::combine(rows.value(), plan, routing.value());
  if (!Tape::tracks(rows, routing)) return Variable(out);
  return Tape::record(out, [rows, plan, routing](const Tensor& dout) {
    const ops::CombineGradients gradients = ops::combine_backward(
        dout, rows.value(), plan, routing.value(), {rows.gradient().wanted(), routing.gradient().wanted()},
        ops::CombineStrategy::plane);
    rows.gradient().add(gradients.y);
    routing.gradient().add(gradients.weights);
  });
}

Variable grouped_linear(const Variable& rows, const Variable& weights, const ops::RowGroups& groups) {
  const Tensor out = ops::grouped_matmul(rows.value(), weights.value().transposed(), groups);
  if (!Tape::tracks(rows, weights)) return Variable(out);
  const Tensor input = weights.gradient().wanted() ? rows.value() : Tensor();
  return Tape::record(out, [input, weights, groups, drows = rows.gradient()](const Tensor& dout) {
    if (drows.wanted()) drows.add(ops::grouped_matmul(dout, weights.value(), groups));
    if (input.defined()) ops::grouped_outer_product(dout, input, groups, weights.gradient().destination());
  });
}

Variable grouped_linear(const Variable& rows, const ops::PackedWeights& weights,
                        const ops::RowGroups& groups) {
  const Tensor out = ops::packed_matmul(rows.value(), weights, groups);
  if (!Tape::tracks(rows)) return Variable(out);
  return Tape::record(out, [weights, groups, drows = rows.gradient()](const Tensor& dout) {
    drows.add(ops::packed_matmul_backward(dout, weights, groups));
  });
}

Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const ops::PackedExperts& weights) {
  const ops::PackedExpertsResult result = ops::packed_experts(x.value(), weights, plan, routing.value());
  if (!Tape::tracks(x, routing)) return Variable(result.out);
  return Tape::record(result.out, [weights, cache = result.cache, dx = x.gradient(),
                                   drouting = routing.gradient()](const Tensor& dout) {
    const ops::FusedExpertsGradients gradients = ops::packed_experts_backward(dout, weights, cache);
    dx.add(gradients.x);
    drouting.add(gradients.routing);
  });
}

Variable experts(const Variable& x, const Routed& routed, const Variable& gate_up, const Variable& down) {
  ops::Check("experts").floats("down", down.value(), {ops::Check::kAny, ops::Check::kAny, ops::Check::kAny});
  return experts(x, ops::plan_dispatch(routed.ids, down.value().size(0)), routed.weights, gate_up, down);
}

Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const Variable& gate_up, const Variable& down, float swiglu_limit) {
  const ops::ExpertWeights weights{gate_up.value(), down.value(), swiglu_limit};
  const ops::FusedExpertsResult result = ops::fused_experts(x.value(), weights, plan, routing.value());
  if (!Tape::tracks(x, routing, gate_up, down)) return Variable(result.out);

  return Tape::record(result.out, [x, weights, plan, routing, saved = result.preactivations,
                                   dgate_up = gate_up.gradient(),
                                   ddown = down.gradient()](const Tensor& dout) {
    const ops::FusedExpertsGradients gradients = ops::fused_experts_backward(
        dout, x.value(), weights, plan, routing.value(), saved, dgate_up.destination(), ddown.destination());
    x.gradient().add(gradients.x);
    routing.gradient().add(gradients.routing);
  });
}

}  // namespace weft::nn
