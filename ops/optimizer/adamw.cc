#include "weft/ops/optimizer/adamw.h"

#include <cmath>
#include <limits>
#include <optional>

#include "weft/ops/check.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void adamw_kernel(const In& gradient, const InOut& master, const InOut& first_moment,
                  const InOut& second_moment, const std::optional<Out>& rounded, const In& coefficients,
                  const std::optional<In>& clip_factor, const std::optional<In>& skip, const Scalar& beta1,
                  const Scalar& beta2, const Scalar& epsilon, const Scalar& weight_decay, int64_t extent) {
  for (const Scalar first : tiles(master.size(0), extent)) {
    when(skip ? skip->at({0}) == 0 : Scalar(true), [&] {
      const Scalar rate = coefficients.at({0});
      const Tile g = gradient.load({first}, {extent}) * (clip_factor ? clip_factor->at({0}) : Scalar(1.0F));
      const Tile m = beta1 * first_moment.load({first}, {extent}) + (1 - beta1) * g;
      const Tile v = beta2 * second_moment.load({first}, {extent}) + (1 - beta2) * g * g;
      const Tile decayed = master.load({first}, {extent}) * (1 - rate * weight_decay);
      const Tile denominator = sqrt(v * reciprocal(coefficients.at({2}))) + epsilon;
      const Tile updated = decayed - rate / coefficients.at({1}) * m * reciprocal(denominator);
      first_moment.store({first}, m);
      second_moment.store({first}, v);
      master.store({first}, updated);
      if (rounded) rounded->store({first}, updated);
    });
  }
}

void check_options(const Check& check, const AdamWOptions& options) {
  const double below_one = std::nextafter(1.0F, 0.0F);
  check.within("beta1", options.beta1, 0, below_one);
  check.within("beta2", options.beta2, 0, below_one);
  check.positive("epsilon", options.epsilon);
  check.within("weight_decay", options.weight_decay, 0, std::numeric_limits<float>::max());
}

}  // namespace

std::array<float, 3> adamw_coefficients(double learning_rate, int64_t step, const AdamWOptions& options) {
  const Check check("adamw_coefficients");
  check_options(check, options);
  check.positive("step", static_cast<double>(step));
  const auto correction = [&](double beta) { return static_cast<float>(1 - std::pow(beta, step)); };
  return {static_cast<float>(learning_rate), correction(options.beta1), correction(options.beta2)};
}

void adamw_update(const Tensor& parameter, const Tensor& gradient, const AdamWState& state,
                  const Tensor& coefficients, const AdamWOptions& options, const GradientClip& clip) {
  Check check("adamw_update");
  check.floats("parameter", parameter, parameter.shape());
  check.floats("gradient", gradient, parameter.shape());
  check.tensor("coefficients", coefficients, {3}, f32);
  check_options(check, options);
  const auto flat_state = [&](std::string_view name, const Tensor& tensor) {
    check.tensor(name, tensor, parameter.shape(), f32);
    return check.flat(name, tensor);
  };
  const Tensor values = check.flat("parameter", parameter);
  const bool has_master = state.master.defined();
  launch(adamw_kernel, check.flat("gradient", gradient),
         has_master ? flat_state("master", state.master) : values,
         flat_state("first_moment", state.first_moment), flat_state("second_moment", state.second_moment),
         has_master ? values : Tensor(), coefficients,
         clip.factor.defined() ? check.number("clip.factor", clip.factor) : Tensor(),
         clip.skip.defined() ? check.number("clip.skip", clip.skip) : Tensor(), options.beta1, options.beta2,
         options.epsilon, options.weight_decay, tile_elements(parameter.device(), /*per_thread=*/8));
}

}  // namespace weft::ops
