#include "weft/ops/optimizer/adam.h"

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "weft/ops/optimizer/launch_groups.h"
#include "weft/ops/optimizer/operand_views.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// The columns of the f32 table that has a row for each parameter. The corrections are 1 - beta^step.
enum Coefficient : uint8_t {
  kRate,
  kFirstCorrection,
  kSecondCorrection,
  kWeightDecay,
  kScale,
  kStep,
  kCoefficients
};

/// Stochastic rounding. To the nearest bf16, a moment would never move by less than 2⁻⁹ of itself, which is
/// more than a beta of 0.999 takes away. The noise is a hash of the value and the step, and not of the
/// element's place, so that it is the same on every mesh.
Tile rounded_moment(const Tile& moment, DType dtype, const Scalar& step) {
  if (dtype == f32) return moment;
  const Tile bits = moment.bitcast(u32);
  Tile hash = (bits + step.to(u32) * 0x9E3779B9U) * 0x85EBCA6BU;
  hash = (hash ^ (hash >> 15)) * 0xC2B2AE35U;
  return where(is_finite(moment), ((bits + (hash >> 16)) & 0xFFFF0000U).bitcast(f32), moment);
}

void adam_kernel(const List<InOut>& weights, const std::optional<List<Out>>& rounded,
                 const List<In>& gradients, const List<InOut>& first_moments,
                 const List<InOut>& second_moments, const std::optional<List<InOut>>& largest_moments,
                 const In& coefficients, const std::optional<In>& factor, const std::optional<In>& skip,
                 const Scalar& beta1, const Scalar& beta2, const Scalar& epsilon, Decay decay,
                 int64_t extent) {
  for (const std::array<Scalar, 2> tile : tiles(weights, extent)) {
    const Scalar& i = tile[0];
    const Scalar& first = tile[1];
    const auto coefficient = [&](Coefficient column) { return coefficients.at({i, +column}); };
    const GradientView gradient{gradients[i], coefficient(kScale), factor, skip};
    when(gradient.counts(), [&] {
      const Scalar rate = coefficient(kRate);
      const Scalar weight_decay = coefficient(kWeightDecay);
      Tile p = weights[i].load({first}, {extent}).to(f32);
      Tile g = gradient.load(first, extent);
      if (decay == Decay::coupled) g += weight_decay * p;
      const Tile m = beta1 * first_moments[i].load({first}, {extent}) + (1 - beta1) * g;
      const Tile v = beta2 * second_moments[i].load({first}, {extent}) + (1 - beta2) * g * g;
      const Tile used = largest_moments ? maximum(v, (*largest_moments)[i].load({first}, {extent})) : v;
      const Scalar kept = 1 - rate * weight_decay;
      if (decay == Decay::decoupled) p *= kept;
      if (decay == Decay::cautious) p *= where((p >= 0) ^ (m >= 0), 1.0F, kept);
      const Tile denominator = sqrt(used * reciprocal(coefficient(kSecondCorrection))) + epsilon;
      p -= rate / coefficient(kFirstCorrection) * m * reciprocal(denominator);
      const auto keep = [&](const InOut& moments, const Tile& updated) {
        moments.store({first}, rounded_moment(updated, moments.dtype(), coefficient(kStep)));
      };
      keep(first_moments[i], m);
      keep(second_moments[i], v);
      if (largest_moments) keep((*largest_moments)[i], used);
      weights[i].store({first}, p);
      if (rounded) (*rounded)[i].store({first}, p);
    });
  }
}

/// With tensors of one dimension.
AdamUpdate checked(const AdamUpdate& update) {
  Check check("adam_update");
  check.positive("step", static_cast<double>(update.step));
  const Shape& shape = update.weights.values.shape();
  const auto& [first, second, largest] = update.moments;
  const DType dtype = first.defined() && first.dtype() == bf16 ? bf16 : f32;
  return {
      flat(check, update.weights, shape),
      flat(check, update.gradient, shape),
      {flat_state(check, "the first moment", first, shape, dtype),
       flat_state(check, "the second moment", second, shape, dtype),
       largest.defined() ? flat_state(check, "the largest second moment", largest, shape, dtype) : Tensor()},
      update.learning_rate,
      update.step,
      update.decays};
}

void update_group(std::span<const AdamUpdate> updates, std::span<const size_t> group, const AdamRule& rule) {
  std::vector<Tensor> weights;
  std::vector<Tensor> rounded;
  std::vector<Tensor> gradients;
  std::vector<Tensor> first;
  std::vector<Tensor> second;
  std::vector<Tensor> largest;
  std::vector<float> coefficients;
  for (const size_t i : group) {
    const AdamUpdate& update = updates[i];
    weights.push_back(update.weights.values);
    if (update.weights.rounded.defined()) rounded.push_back(update.weights.rounded);
    gradients.push_back(update.gradient.values);
    first.push_back(update.moments.first);
    second.push_back(update.moments.second);
    if (update.moments.largest_second.defined()) largest.push_back(update.moments.largest_second);
    const auto correction = [&](double beta) { return static_cast<float>(1 - std::pow(beta, update.step)); };
    coefficients.insert(coefficients.end(),
                        {static_cast<float>(update.learning_rate), correction(rule.beta1),
                         correction(rule.beta2), update.decays ? rule.weight_decay : 0, update.gradient.scale,
                         static_cast<float>(update.step % (1 << 24))});
  }
  const Device device = weights.front().device();
  const ScaledGradient& any = updates[group.front()].gradient;
  launch(adam_kernel, weights, rounded, gradients, first, second, largest,
         Tensor::from_floats(coefficients, {std::ssize(group), kCoefficients}, f32, device), any.factor,
         any.skip, rule.beta1, rule.beta2, rule.epsilon, rule.decay, update_extent(device));
}

}  // namespace

void check_adam_rule(const AdamRule& rule) {
  const Check check("adam");
  const double below_one = std::nextafter(1.0F, 0.0F);
  check.within("beta1", rule.beta1, 0, below_one);
  check.within("beta2", rule.beta2, 0, below_one);
  check.positive("epsilon", rule.epsilon);
  check.within("weight_decay", rule.weight_decay, 0, std::numeric_limits<float>::max());
}

void adam_update(std::span<const AdamUpdate> updates, const AdamRule& rule) {
  check_adam_rule(rule);
  std::vector<AdamUpdate> all;
  LaunchGroups launches;
  for (const AdamUpdate& update : updates) {
    all.push_back(checked(update));
    launches.add({&update.weights.values, &update.weights.rounded, &update.gradient.values,
                  &update.moments.first, &update.moments.largest_second},
                 {&update.gradient.factor, &update.gradient.skip});
  }
  for (const std::vector<size_t>& group : launches.groups()) update_group(all, group, rule);
}

}  // namespace weft::ops
