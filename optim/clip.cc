#include "weft/optim/clip.h"

#include <set>
#include <vector>

namespace weft::optim {

ops::GradientClip clip_by_global_norm(std::span<const nn::Parameter> parameters, float max_norm) {
  std::vector<Tensor> gradients;
  std::set<nn::ParameterId> seen;
  for (const nn::Parameter& parameter : parameters) {
    const Tensor gradient = parameter.gradient().value();
    if (gradient.defined() && seen.insert(parameter.id()).second) gradients.push_back(gradient);
  }
  if (gradients.empty()) return {};
  return ops::gradient_clip(ops::sum_of_squares(gradients), max_norm);
}

}  // namespace weft::optim
