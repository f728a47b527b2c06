#include "weft/nn/routing.h"

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/arithmetic.h"

namespace weft::nn {
namespace {

/// Adds this router's part to each total, and gives what backward needs of its losses.
ops::RouterLossGradient take_statistics(const Tensor& logits, const Tensor& ids, ops::RouterScore score,
                                        const RouterStatistics& statistics) {
  const auto& [rows, balance, z, loads] = statistics;
  ops::RouterLossGradient losses{.boundaries = rows, .balance_scale = balance.scale, .z_scale = z.scale};
  // A recomputed layer needs the same gradients, and has been counted already.
  const bool counts = !pass_is(Pass::second);
  if (balance.scale.defined() || (counts && balance.total.defined())) {
    const ops::Balance result = ops::balance_loss(logits, ids, rows, score);
    if (counts) ops::add_into(result.loss_sum, {balance.total, /*accumulate=*/true});
    losses.balance_slopes = result.slopes;
  }
  if (!counts) return losses;
  if (z.total.defined()) ops::add_into(ops::router_z_loss(logits, rows), {z.total, /*accumulate=*/true});
  if (loads.defined()) ops::add_expert_loads(ids, rows, loads);
  return losses;
}

Routed record(const ops::Routing& routing, const Variable& logits, const ops::Weighting& weighting,
              const RouterStatistics& statistics) {
  const ops::RouterLossGradient losses =
      take_statistics(logits.value(), routing.ids, weighting.score, statistics);
  if (!Tape::tracks(logits)) return {routing.ids, Variable(routing.weights)};

  Routed routed{routing.ids, Variable::tracked(routing.weights)};
  Tape::record([logits, weighting, losses, ids = routed.ids, gradient = routed.weights.gradient()] {
    Tensor dweights = gradient.take();
    if (!dweights.defined()) {
      if (!losses.balance_scale.defined() && !losses.z_scale.defined()) return;
      dweights = Tensor::zeros(ids.shape(), f32, ids.device());
    }
    logits.gradient().add(ops::selected_router_backward(dweights, logits.value(), ids, weighting, losses));
  });
  return routed;
}

}  // namespace

RouterStatistics RouterStatistics::of_router(int64_t index) const {
  return {rows, balance, z, loads.defined() ? loads.select(0, index) : Tensor()};
}

Routed route(const Variable& logits, const ops::RouteOptions& options, const RouterStatistics& statistics,
             const Tensor& bias) {
  return record(ops::route_for_training(logits.value(), options, bias), logits, options.weighting(),
                statistics);
}

Routed route_to(const Tensor& ids, const Variable& logits, const ops::Weighting& weighting,
                const RouterStatistics& statistics) {
  return record({ids, ops::selected_router_weights(logits.value(), ids, weighting)}, logits, weighting,
                statistics);
}

}  // namespace weft::nn
