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

void check_shape(const Shape& shape, bool stacks) {
  if (element_count(shape) > 0 && (shape.size() == 2 || (shape.size() == 3 && stacks))) return;
  throw ShapeError("muon: a parameter has shape " + to_string(shape) + ", needs to be a matrix" +
                   (stacks ? " or a stack of them," : "") + " with some elements");
}

/// This rank's part of the result, from its part of the direction.
Tensor orthogonalized(const Tensor& part, const Whole& whole, DType dtype) {
  const auto each_matrix = [&](const Tensor& matrices) {
    const Shape stack{-1, whole.shape.end()[-2], whole.shape.back()};
    return ops::orthogonalize(matrices.reshape(stack), dtype).reshape(matrices.shape());
  };
  if (whole.shape.size() == 3 && whole.keeps_entries_whole) return each_matrix(part);
  return whole.cut(each_matrix(whole.gather(part)));
}

double rate_factor(MuonScale scale, const Shape& shape) {
  const auto out = static_cast<double>(shape.end()[-2]);
  const auto in = static_cast<double>(shape.back());
  return scale == MuonScale::aspect ? std::sqrt(std::max(1.0, out / in)) : 0.2 * std::sqrt(std::max(out, in));
}

}  // namespace

Rule muon(const MuonOptions& options) {
  const ops::Check check("muon");
  check.within("beta", options.beta, 0, std::nextafter(1.0F, 0.0F));
  check.within("weight_decay", options.weight_decay, 0, kLargest);
  return [options](const Update& update, State& state) {
    const Shape& shape = update.whole.shape;
    check_shape(shape, options.stacks);
    const auto& [values, rounded] = update.weights;
    if (!state.moments) state.moments = Moments{.first = Tensor::zeros(values.shape(), f32, values.device())};

    const Tensor direction = ops::advance_momentum(update.gradient, state.moments->first,
                                                   {options.beta, options.nesterov, options.average});
    const Tensor orthogonal =
        orthogonalized(direction, update.whole, (rounded.defined() ? rounded : values).dtype());
    const std::array coefficients{
        static_cast<float>(1 - update.learning_rate * options.weight_decay),
        static_cast<float>(update.learning_rate * rate_factor(options.scale, shape))};
    ops::descend(update.weights, {.values = orthogonal, .skip = update.gradient.skip},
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
