#include "weft/nn/functions/experts.h"

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/nn/math.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/choices.h"
#include "weft/ops/moe/dispatch.h"

namespace weft::nn {
namespace {

bool is_trained(const ExpertProjection& projection) {
  return projection.dweights.wanted() || projection.adapters.wanted();
}

ops::ProjectionDestinations destinations_of(const ExpertProjection& projection) {
  return {{projection.dweights.destination()}, projection.adapters.destinations()};
}

}  // namespace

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

Variable routed_bias(const Routed& routed, const Variable& bias) {
  const Tensor& rows = bias.value();
  const Tensor weights = Tensor::empty({routed.ids.size(0), rows.size(0)}, rows.dtype(), rows.device());
  ops::spread_choices(routed.weights.value(), routed.ids, weights);
  const Tensor out = ops::matmul(weights, rows);
  if (!Tape::tracks(routed.weights, bias)) return Variable(out);
  return Tape::record(out, [routed, weights, bias](const Tensor& dout) {
    if (bias.gradient().wanted()) ops::matmul_into(weights.transposed(), dout, bias.gradient().destination());
    const Tensor dweights = Tensor::empty(weights.shape(), f32, dout.device());
    ops::matmul_into(dout, bias.value().transposed(), {dweights});
    routed.weights.gradient().add(ops::pick_choices(dweights, routed.ids));
  });
}

Routed scale_experts(const Routed& routed, const Variable& scales) {
  const Shape every_pair{routed.ids.size(0), scales.value().size(0)};
  Variable picked(ops::pick_choices(scales.value().broadcast(every_pair), routed.ids));
  if (Tape::tracks(scales)) {
    picked = Tape::record(picked.value(),
                          [every_pair, ids = routed.ids, dscales = scales.gradient()](const Tensor& dpicked) {
                            const Tensor spread = Tensor::empty(every_pair, f32, ids.device());
                            ops::spread_choices(dpicked, ids, spread);
                            ops::sum_leading(spread, dscales.destination());
                          });
  }
  return {routed.ids, multiply(routed.weights, picked)};
}

Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const ExpertProjection& gate_up, const ExpertProjection& down,
                 const ops::Activation& activation, const Variable& gate_up_bias,
                 const std::shared_ptr<ops::DeferredWork>& deferred) {
  const ops::Experts layer{.gate_up = {gate_up.weights, gate_up.adapters.values()},
                           .down = {down.weights, down.adapters.values()},
                           .activation = activation,
                           .fp8 = pass_is(Gemms::fp8),
                           .gate_up_bias = gate_up_bias.value()};
  ops::Check check("experts");
  check_experts(check, layer, x.value(), plan, routing.value());
  const ops::ExpertsResult result = run_experts(layer, x.value(), plan, routing.value());
  if (!Tape::tracks(x, routing, gate_up_bias) &&
      !(Tape::recording() && (is_trained(gate_up) || is_trained(down))))
    return Variable(result.out);

  const Tensor input = is_trained(gate_up) ? x.value() : Tensor();
  return Tape::record(result.out, [layer, input, plan, routing, gate_up, down, deferred, saved = result.saved,
                                   dx = x.gradient(), dbias = gate_up_bias.gradient()](const Tensor& dout) {
    const ops::FusedExpertsGradients gradients = run_experts_backward(
        layer, dout, input, plan, routing.value(), saved,
        {destinations_of(gate_up), destinations_of(down), dx.wanted(), dbias.destination(), deferred.get()});
    dx.add(gradients.x);
    routing.gradient().add(gradients.routing);
  });
}

Variable experts(const Variable& x, const Routed& routed, const Variable& gate_up, const Variable& down,
                 const ops::Activation& activation) {
  ops::Check("experts").floats("down", down.value(), {ops::Check::kAny, ops::Check::kAny, ops::Check::kAny});
  return experts(x, ops::plan_dispatch(routed.ids, down.value().size(0)), routed.weights,
                 {{gate_up.value()}, gate_up.gradient()}, {{down.value()}, down.gradient()}, activation);
}

Variable experts(const Variable& x, const Routed& routed, const Variable& gate_up, const Variable& down) {
  return experts(x, routed, gate_up, down, ops::Swiglu());
}

Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const Variable& gate_up, const Variable& down, float swiglu_limit) {
  ops::Check("experts").positive("swiglu_limit", swiglu_limit);
  return experts(x, plan, routing, {{gate_up.value()}, gate_up.gradient()}, {{down.value()}, down.gradient()},
                 ops::Swiglu{swiglu_limit});
}

}  // namespace weft::nn
