#include "weft/nn/autograd/check_gradients.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/ops/check.h"

namespace weft::nn {
namespace {

using Function = std::function<Variable(std::span<const Variable>)>;

bool has_gradient(const Tensor& input) { return input.defined() && is_float(input.dtype()); }

Tensor like(const Tensor& tensor, std::span<const float> values) {
  return Tensor::from_floats(values, tensor.shape(), f32, tensor.device());
}

/// The loss Σ weights · function(inputs). Its weights are random, since a plain sum hides many faults:
/// that of a softmax is constant.
class Loss {
 public:
  Loss(const Function& function, std::span<const Tensor> inputs)
      : function_(&function), constants_(inputs.begin(), inputs.end()) {
    const Tensor out = function(constants_).value();
    ops::Check("check_gradients").tensor("the result", out, out.shape(), f32);
    std::minstd_rand random;
    std::normal_distribution<float> normal;
    for (int64_t i = 0; i < out.elements(); ++i) weights_.push_back(normal(random));
  }

  /// With `value` in the place of one input.
  [[nodiscard]] double at(size_t input, const Tensor& value) const {
    std::vector<Variable> variables = constants_;
    variables[input] = Variable(value);
    const std::vector<float> out = (*function_)(variables).value().to_floats();
    double sum = 0;
    for (size_t i = 0; i < out.size(); ++i) sum += static_cast<double>(weights_.at(i)) * out[i];
    return sum;
  }

  /// The inputs, with the gradients that the tape gives them.
  [[nodiscard]] std::vector<Variable> differentiate() const {
    std::vector<Variable> variables = constants_;
    for (Variable& variable : variables) {
      if (has_gradient(variable.value())) variable = Variable::tracked(variable.value());
    }
    Tape tape;
    const Variable out = (*function_)(variables);
    out.gradient().add(like(out.value(), weights_));
    tape.backward();
    return variables;
  }

 private:
  const Function* function_;
  std::vector<Variable> constants_;
  std::vector<float> weights_;
};

/// Overwrites the elements of `gradient` that are tried with central differences.
void estimate(const Loss& loss, size_t input, const Tensor& x, const GradientCheckOptions& options,
              std::vector<float>& gradient) {
  std::vector<float> values = x.to_floats();
  std::minstd_rand random;
  for (int64_t i = 0; i < x.elements(); ++i) {
    const bool drawn = std::uniform_int_distribution<int64_t>(0, x.elements() - 1)(random) < options.elements;
    if (!drawn && i != 0 && i != x.elements() - 1) continue;
    const float center = values[i];
    const auto step = static_cast<float>(options.step * std::max(std::abs(center), 1.0F));
    const float above = values[i] = center + step;
    const double high = loss.at(input, like(x, values));
    const float below = values[i] = center - step;
    const double low = loss.at(input, like(x, values));
    values[i] = center;
    gradient[i] = static_cast<float>((high - low) / (above - below));
    if (!std::isfinite(gradient[i])) {
      throw ValueError(
          absl::StrCat("check_gradients: the result is not finite within a step of input ", input));
    }
  }
}

}  // namespace

void check_gradients(const Function& function, std::span<const Tensor> inputs,
                     const GradientCheckOptions& options) {
  ops::Check check("check_gradients");
  check.within("step", options.step, 0x1p-20, 1);
  check.positive("elements", static_cast<double>(options.elements));
  if (std::ranges::none_of(inputs, has_gradient))
    throw ValueError(check.message("no input is a float tensor"));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has_gradient(inputs[i]) || inputs[i].dtype() == f32) continue;
    throw DTypeError(check.message(absl::StrCat("input ", i, " is ", to_string(inputs[i].dtype()),
                                                ", needs f32: a half's rounding drowns the differences")));
  }

  const Loss loss(function, inputs);
  const std::vector<Variable> variables = loss.differentiate();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has_gradient(inputs[i])) continue;
    Tensor recorded = variables[i].gradient().value();
    if (!recorded.defined()) recorded = Tensor::zeros(inputs[i].shape(), f32, inputs[i].device());
    std::vector<float> expected = recorded.to_floats();
    // An element that is not tried keeps its recorded value, and still has to be finite.
    std::ranges::replace_if(expected, [](float value) { return !std::isfinite(value); }, 0.0F);
    estimate(loss, i, inputs[i], options, expected);
    check_close(absl::StrCat("the gradient of input ", i), recorded, like(recorded, expected),
                options.tolerance);
  }
}

}  // namespace weft::nn
