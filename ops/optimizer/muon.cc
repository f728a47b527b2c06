#include "weft/ops/optimizer/muon.h"

#include <cmath>

#include "weft/ops/optimizer/operand_views.h"

namespace weft::ops {
namespace {

using namespace dsl;

void momentum_kernel(const GradientView& gradient, const InOut& momentum, const Out& direction,
                     const Scalar& beta, const Scalar& gain, bool nesterov, int64_t extent) {
  for (const Scalar first : tiles(momentum.size(0), extent)) {
    const Tile g = gain * gradient.load(first, extent);
    const Tile m = beta * momentum.load({first}, {extent}) + g;
    direction.store({first}, nesterov ? g + beta * m : m);
    when(gradient.counts(), [&] { momentum.store({first}, m); });
  }
}

void descend_kernel(const WeightsView& weights, const GradientView& direction, const In& coefficients,
                    int64_t extent) {
  for (const Scalar first : tiles(weights.values.size(0), extent)) {
    when(direction.counts(), [&] {
      weights.store(first, coefficients.at({0}) * weights.values.load({first}, {extent}) -
                               coefficients.at({1}) * direction.load(first, extent));
    });
  }
}

}  // namespace

void advance_momentum(const ScaledGradient& gradient, const Tensor& momentum, const MomentumRule& rule,
                      const Tensor& direction) {
  Check check("advance_momentum");
  const Tensor state = flat_state(check, "the momentum", momentum, momentum.shape());
  check.floats("the direction", direction, momentum.shape());
  check.within("beta", rule.beta, 0, std::nextafter(1.0F, 0.0F));
  launch(momentum_kernel, flat(check, gradient, momentum.shape()), state,
         check.flat("the direction", direction), rule.beta, rule.average ? 1 - rule.beta : 1.0F,
         rule.nesterov, update_extent(state.device()));
}

void descend(const Weights& weights, const ScaledGradient& direction, const Tensor& coefficients) {
  Check check("descend");
  const Shape& shape = weights.values.shape();
  const Weights flat_weights = flat(check, weights, shape);
  check.tensor("coefficients", coefficients, {2}, f32);
  launch(descend_kernel, flat_weights, flat(check, direction, shape), coefficients,
         update_extent(coefficients.device()));
}

}  // namespace weft::ops
