#include "weft/optim/adam.h"

#include <span>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/optimizer/adam.h"
#include "weft/optim/list_rule.h"

namespace weft::optim {
namespace {

Moments new_moments(const Tensor& parameter, const AdamOptions& options) {
  const auto zeros = [&] { return Tensor::zeros(parameter.shape(), options.moments, parameter.device()); };
  return {.first = zeros(), .second = zeros(), .largest_second = options.amsgrad ? zeros() : Tensor()};
}

Rule make_rule(const AdamOptions& options, ops::Decay decay, float usual_decay) {
  const ops::AdamRule given{options.beta1, options.beta2, options.epsilon,
                            options.weight_decay.value_or(usual_decay), decay};
  // This refuses bad options now, rather than at the first step.
  ops::check_adam_rule(given);
  if (options.moments != f32 && options.moments != bf16)
    throw DTypeError("adam: the moments are " + to_string(options.moments) + ", need to be f32 or bf16");
  return ListRule{[=](std::span<PendingUpdate> pending) {
    std::vector<ops::AdamUpdate> updates;
    for (const auto& [update, state] : pending) {
      if (!state->moments) state->moments = new_moments(update.weights.values, options);
      Moments& moments = *state->moments;
      for (Tensor* moment : {&moments.first, &moments.second, &moments.largest_second}) {
        if (moment->defined()) *moment = ops::cast(*moment, options.moments);
      }
      if (moments.largest_second.defined() != options.amsgrad) {
        throw ValueError("adam: a state was made with another setting of amsgrad");
      }
      updates.push_back(
          {.weights = update.weights,
           .gradient = update.gradient,
           .moments = {moments.first, moments.second, moments.largest_second},
           .learning_rate = update.learning_rate,
           .step = moments.steps + 1,
           .decays = options.decay_vectors || !nn::is_vector(update.role, update.whole.shape.size())});
    }
    ops::adam_update(updates, given);
    for (const auto& [update, state] : pending) ++state->moments->steps;
  }};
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
