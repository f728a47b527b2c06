#include "weft/optim/muon.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/optimizer/muon.h"

namespace weft::optim {
namespace {

constexpr double kLargest = std::numeric_limits<float>::max();

Shape as_stack(const Shape& shape, bool stacks) {
  if (element_count(shape) > 0) {
    if (shape.size() == 2) return {1, shape[0], shape[1]};
    if (shape.size() == 3 && stacks) return shape;
  }
  throw ShapeError("muon: a parameter has shape " + to_string(shape) + ", needs to be a matrix" +
                   (stacks ? " or a stack of them," : "") + " with some elements");
}

double rate_factor(MuonScale scale, const Shape& stack) {
  const auto out = static_cast<double>(stack[1]);
  const auto in = static_cast<double>(stack[2]);
  return scale == MuonScale::aspect ? std::sqrt(std::max(1.0, out / in)) : 0.2 * std::sqrt(std::max(out, in));
}

}  // namespace

Rule muon(const MuonOptions& options) {
  const ops::Check check("muon");
  check.within("beta", options.beta, 0, std::nextafter(1.0F, 0.0F));
  check.within("weight_decay", options.weight_decay, 0, kLargest);
  return [options](const Update& update, State& state) {
    const Shape stack = as_stack(update.whole.shape, options.stacks);
    const auto& [values, rounded] = update.weights;
    if (!state.moments) state.moments = Moments{.first = Tensor::zeros(values.shape(), f32, values.device())};

    const Tensor direction = update.whole.gather(ops::advance_momentum(
        update.gradient, state.moments->first, {options.beta, options.nesterov, options.average}));
    const Tensor orthogonal =
        ops::orthogonalize(direction.reshape(stack), (rounded.defined() ? rounded : values).dtype());
    const std::array coefficients{
        static_cast<float>(1 - update.learning_rate * options.weight_decay),
        static_cast<float>(update.learning_rate * rate_factor(options.scale, stack))};
    ops::descend(
        update.weights,
        {.values = update.whole.cut(orthogonal.reshape(update.whole.shape)), .skip = update.gradient.skip},
        update.upload(coefficients));
    ++state.moments->steps;
  };
}

Rule muon_with_adamw(std::set<nn::ParameterId> matrices, const MuonOptions& muon_options,
                     const AdamOptions& adamw_options, double adamw_rate) {
  ops::Check("muon_with_adamw").within("adamw_rate", adamw_rate, 0, kLargest);
  return [matrices = std::move(matrices), listed = muon(muon_options), others = adamw(adamw_options),
          adamw_rate](Update update, State& state) {
    if (matrices.contains(update.id)) return listed(std::move(update), state);
    update.learning_rate *= adamw_rate;
    others(std::move(update), state);
  };
}

}  // namespace weft::optim
