#include "weft/optim/adam.h"

#include "weft/dsl/error.h"
#include "weft/ops/optimizer/adam.h"

namespace weft::optim {
namespace {

Moments new_moments(const Tensor& parameter, bool amsgrad) {
  const auto zeros = [&] { return Tensor::zeros(parameter.shape(), f32, parameter.device()); };
  return {.first = zeros(), .second = zeros(), .largest_second = amsgrad ? zeros() : Tensor()};
}

Rule make_rule(const AdamOptions& options, ops::Decay decay, float usual_decay) {
  const ops::AdamRule given{options.beta1, options.beta2, options.epsilon,
                            options.weight_decay.value_or(usual_decay), decay};
  // This refuses bad options now, rather than at the first step.
  ops::adam_coefficients(0, 1, given);
  return [=](const Update& update, State& state) {
    if (!state.moments) state.moments = new_moments(update.weights.values, options.amsgrad);
    Moments& moments = *state.moments;
    if (moments.largest_second.defined() != options.amsgrad) {
      throw ValueError("adam: a state was made with another setting of amsgrad");
    }
    ops::AdamRule rule = given;
    if (nn::is_vector(update.role, update.whole.shape.size()) && !options.decay_vectors)
      rule.weight_decay = 0;
    ops::adam_update(update.weights, update.gradient, {moments.first, moments.second, moments.largest_second},
                     update.upload(ops::adam_coefficients(update.learning_rate, moments.steps + 1, rule)),
                     rule);
    ++moments.steps;
  };
}

}  // namespace

Rule adam(const AdamOptions& options) {
  if (options.cautious) throw ValueError("adam: cautious decay needs adamw");
  return make_rule(options, ops::Decay::coupled, 0);
}

Rule adamw(const AdamOptions& options) {
  return make_rule(options, options.cautious ? ops::Decay::cautious : ops::Decay::decoupled, 1e-4F);
}

}  // namespace weft::optim
