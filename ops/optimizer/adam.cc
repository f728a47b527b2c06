#include "weft/ops/optimizer/adam.h"

#include <cmath>
#include <limits>
#include <optional>

#include "weft/ops/optimizer/operand_views.h"

namespace weft::ops {
namespace {

using namespace dsl;

void adam_kernel(const WeightsView& weights, const GradientView& gradient, const InOut& first_moment,
                 const InOut& second_moment, const std::optional<InOut>& largest, const In& coefficients,
                 const Scalar& beta1, const Scalar& beta2, const Scalar& epsilon, const Scalar& weight_decay,
                 Decay decay, int64_t extent) {
  for (const Scalar first : tiles(weights.values.size(0), extent)) {
    when(gradient.counts(), [&] {
      const Scalar rate = coefficients.at({0});
      Tile p = weights.values.load({first}, {extent}).to(f32);
      Tile g = gradient.load(first, extent);
      if (decay == Decay::coupled) g += weight_decay * p;
      const Tile m = beta1 * first_moment.load({first}, {extent}) + (1 - beta1) * g;
      const Tile v = beta2 * second_moment.load({first}, {extent}) + (1 - beta2) * g * g;
      const Tile used = largest ? maximum(v, largest->load({first}, {extent})) : v;
      const Scalar kept = 1 - rate * weight_decay;
      if (decay == Decay::decoupled) p *= kept;
      if (decay == Decay::cautious) p *= where((p >= 0) ^ (m >= 0), 1.0F, kept);
      const Tile denominator = sqrt(used * reciprocal(coefficients.at({2}))) + epsilon;
      p -= rate / coefficients.at({1}) * m * reciprocal(denominator);
      first_moment.store({first}, m);
      second_moment.store({first}, v);
      if (largest) largest->store({first}, used);
      weights.store(first, p);
    });
  }
}

void check_rule(const Check& check, const AdamRule& rule) {
  const double below_one = std::nextafter(1.0F, 0.0F);
  check.within("beta1", rule.beta1, 0, below_one);
  check.within("beta2", rule.beta2, 0, below_one);
  check.positive("epsilon", rule.epsilon);
  check.within("weight_decay", rule.weight_decay, 0, std::numeric_limits<float>::max());
}

}  // namespace

std::array<float, 3> adam_coefficients(double learning_rate, int64_t step, const AdamRule& rule) {
  const Check check("adam");
  check_rule(check, rule);
  check.positive("step", static_cast<double>(step));
  const auto correction = [&](double beta) { return static_cast<float>(1 - std::pow(beta, step)); };
  return {static_cast<float>(learning_rate), correction(rule.beta1), correction(rule.beta2)};
}

void adam_update(const Weights& weights, const ScaledGradient& gradient, const AdamMoments& moments,
                 const Tensor& coefficients, const AdamRule& rule) {
  Check check("adam_update");
  const Shape& shape = weights.values.shape();
  const Weights flat_weights = flat(check, weights, shape);
  check.tensor("coefficients", coefficients, {3}, f32);
  check_rule(check, rule);
  const Tensor& largest = moments.largest_second;
  launch(adam_kernel, flat_weights, flat(check, gradient, shape),
         flat_state(check, "the first moment", moments.first, shape),
         flat_state(check, "the second moment", moments.second, shape),
         largest.defined() ? flat_state(check, "the largest second moment", largest, shape) : Tensor(),
         coefficients, rule.beta1, rule.beta2, rule.epsilon, rule.weight_decay, rule.decay,
         update_extent(coefficients.device()));
}

}  // namespace weft::ops
