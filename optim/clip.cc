#include "weft/optim/clip.h"

#include <set>
#include <utility>
#include <vector>

#include "weft/ops/check.h"
#include "weft/ops/optimizer/clip.h"

namespace weft::optim {

Rule clipped_by_value(Rule rule, float limit) {
  ops::Check("clipped_by_value").positive("limit", limit);
  return [rule = std::move(rule), limit](Update update, State& state) {
    update.gradient = ops::clip_values(update.gradient, limit);
    rule(std::move(update), state);
  };
}

Rule clipped_by_norm(Rule rule, float max_norm) {
  ops::Check("clipped_by_norm").positive("max_norm", max_norm);
  return [rule = std::move(rule), max_norm](Update update, State& state) {
    const Tensor whole = update.whole.gather(update.gradient.values);
    update.gradient = ops::clip_norm(update.gradient, ops::sum_of_squares({&whole, 1}), max_norm);
    rule(std::move(update), state);
  };
}

ops::GradientClip clip_by_global_norm(std::span<const nn::Parameter> parameters, float max_norm,
                                      const Tensor& loss, float loss_scale) {
  std::vector<Tensor> gradients;
  std::set<nn::ParameterId> seen;
  for (const nn::Parameter& parameter : parameters) {
    const Tensor gradient = parameter.gradient().value();
    if (gradient.defined() && seen.insert(parameter.id()).second) gradients.push_back(gradient);
  }
  if (gradients.empty()) return {};
  return ops::gradient_clip(ops::sum_of_squares(gradients), max_norm, loss, loss_scale);
}

}  // namespace weft::optim
