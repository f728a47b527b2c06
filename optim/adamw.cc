#include "weft/optim/adamw.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::optim {

AdamW::AdamW(const AdamWOptions& options) : options_(options) {
  for (const float beta : {options.rule.beta1, options.rule.beta2}) {
    if (!(beta >= 0 && beta < 1)) {
      throw ValueError(absl::StrCat("AdamW: a beta is ", beta, ", needs to be at least 0 and below 1"));
    }
  }
  if (!(options.rule.epsilon > 0)) {
    throw ValueError(absl::StrCat("AdamW: epsilon is ", options.rule.epsilon, ", needs to be above 0"));
  }
}

void AdamW::step(std::span<const nn::Parameter> parameters, double learning_rate,
                 const ops::GradientClip& clip) {
  // Parameters nearly always share one step count, and so one upload.
  std::map<int64_t, Tensor> coefficients_by_step;
  for (const nn::Parameter& parameter : parameters) {
    const Tensor gradient = parameter.gradient().take();
    if (!gradient.defined()) continue;
    State& state = state_of(parameter);
    Tensor& coefficients = coefficients_by_step[++state.steps];
    if (!coefficients.defined()) {
      coefficients = Tensor::from_floats(ops::adamw_coefficients(learning_rate, state.steps, options_.rule),
                                         {3}, f32, gradient.device());
    }
    ops::AdamWOptions rule = options_.rule;
    if (parameter.value().rank() < 2 && !options_.decay_vectors) rule.weight_decay = 0;
    ops::adamw_update(parameter.value(), gradient, state.tensors, coefficients, rule, clip);
  }
}

AdamW::State& AdamW::state_of(const nn::Parameter& parameter) {
  if (const auto known = states_.find(parameter.id()); known != states_.end()) return known->second;
  const Tensor& value = parameter.value();
  // As vectors, all parameters share one kernel for the cast.
  const Tensor master =
      value.dtype() == f32 ? Tensor() : ops::cast(value.reshape({-1}), f32).reshape(value.shape());
  const State state{.tensors = {.master = master,
                                .first_moment = Tensor::zeros(value.shape(), f32, value.device()),
                                .second_moment = Tensor::zeros(value.shape(), f32, value.device())}};
  return states_.emplace(parameter.id(), state).first->second;
}

}  // namespace weft::optim
