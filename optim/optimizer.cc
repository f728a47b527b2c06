#include "weft/optim/optimizer.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <map>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/optim/list_rule.h"

namespace weft::optim {

Optimizer::Optimizer(Rule rule, Wholes wholes) : rule_(std::move(rule)), wholes_(std::move(wholes)) {
  if (!rule_) throw ValueError("Optimizer: the rule is empty");
}

void Optimizer::step(std::span<const nn::Parameter> parameters, double learning_rate,
                     const ops::GradientClip& clip) {
  if (!std::isfinite(learning_rate) || learning_rate < 0) {
    throw ValueError(
        absl::StrCat("Optimizer: the learning rate is ", learning_rate, ", needs to be from 0 up"));
  }
  last_updated_.clear();
  std::map<std::pair<const DeviceInfo*, std::vector<float>>, Tensor> uploaded;
  std::vector<PendingUpdate> pending;
  std::vector<nn::ParameterId> ids;
  for (const nn::Parameter& parameter : parameters) {
    const Tensor gradient = parameter.gradient().take();
    if (!gradient.defined()) continue;
    const auto upload = [&uploaded, device = gradient.device()](std::span<const float> numbers) {
      Tensor& tensor = uploaded[{&device.info(), {numbers.begin(), numbers.end()}}];
      if (!tensor.defined()) tensor = Tensor::from_floats(numbers, {std::ssize(numbers)}, f32, device);
      return tensor;
    };
    pending.push_back({{.id = parameter.id(),
                        .weights = {.values = parameter.value()},
                        .gradient = {.values = gradient, .factor = clip.factor, .skip = clip.skip},
                        .learning_rate = learning_rate,
                        .whole = wholes_ ? wholes_(parameter.id()) : Whole{.shape = gradient.shape()},
                        .upload = upload,
                        .role = parameter.role()},
                       &states_[parameter.id()]});
    ids.push_back(parameter.id());
  }
  apply_rule(rule_, pending);
  last_updated_ = std::move(ids);
}

void Optimizer::discount_last_step() {
  for (const nn::ParameterId id : std::exchange(last_updated_, {})) {
    if (std::optional<Moments>& moments = states_.at(id).moments) --moments->steps;
  }
}

void Optimizer::set_states(States states) {
  states_ = std::move(states);
  last_updated_.clear();
}

}  // namespace weft::optim
