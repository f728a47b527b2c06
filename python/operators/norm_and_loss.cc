// RMSNorm, and a language model's head with its loss.
#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/loss/cross_entropy.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/python/operators/built_in.h"

namespace weft::python {
namespace {

/// [..., width] as a matrix.
Tensor as_rows(const Tensor& x) {
  if (x.rank() == 0 || x.rank() == 2) return x;
  return ops::contiguous(x).reshape({element_count({x.shape().begin(), x.shape().end() - 1}), x.size(-1)});
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, float epsilon) {
  return ops::rms_norm(as_rows(x), weight, epsilon).out.reshape(x.shape());
}

std::array<Tensor, 2> rms_norm_backward(const Tensor& dout, const Tensor& x, const Tensor& weight,
                                        float epsilon, const Wanted& wanted) {
  const Tensor dweight = gradient_of(weight, wanted.at(1));
  const Tensor dx = ops::rms_norm_backward(as_rows(dout), as_rows(x), weight, epsilon, {dweight});
  return {if_wanted(dx.reshape(x.shape()), wanted.at(0)), dweight};
}

/// The summed loss, and those of its gradients that `prepares` names. They come from the same pass, so that
/// no logit is computed twice, and backward only scales them.
std::array<Tensor, 3> linear_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                                           int64_t ignore_index, float label_smoothing, float soft_cap,
                                           const Wanted& prepares) {
  const Tensor targets = as_indices("linear_cross_entropy", "labels", labels);
  const ops::CrossEntropyOptions options{
      .label_smoothing = label_smoothing, .ignore_index = ignore_index, .soft_cap = soft_cap};
  if (!prepares.at(0) && !prepares.at(1)) return {ops::head_cross_entropy(hidden, weight, targets, options)};
  const Tensor one = Tensor::empty({}, f32, hidden.device());
  ops::fill(one, 1);
  // It is a sum over chunks of rows.
  const Tensor dweight = prepares.at(1) ? Tensor::empty(weight.shape(), f32, weight.device()) : Tensor();
  const auto [loss, dhidden] =
      ops::head_cross_entropy_with_gradients(hidden, weight, targets, one, {dweight}, options);
  return {loss, if_wanted(dhidden, prepares.at(0)), dweight};
}

void scale_gradient_kernel(dsl::Out out, dsl::In gradient, dsl::In factor, const Shape& tile) {
  for (const dsl::Indices at : ops::element_tiles(out, tile))
    out.store(at, gradient.load(at, tile) * factor.at({0}));
}

std::array<Tensor, 2> linear_cross_entropy_backward(const Tensor& dloss, const Tensor& dhidden,
                                                    const Tensor& dweight, const Tensor& hidden,
                                                    const Tensor& weight, const Tensor& /*labels*/,
                                                    int64_t /*ignore_index*/, float /*label_smoothing*/,
                                                    float /*soft_cap*/, const Wanted& /*prepares*/,
                                                    const Wanted& wanted) {
  ops::Check check("linear_cross_entropy");
  const Tensor factor = check.number("dloss", dloss);
  const auto scaled = [&](const Tensor& prepared, const Tensor& input) {
    check.floats("a prepared gradient", prepared, input.shape());
    Tensor gradient = gradient_of(input);
    for (const auto& [views, tile] : ops::element_blocks({gradient, prepared}))
      launch(scale_gradient_kernel, views[0], views[1], factor, tile);
    return gradient;
  };
  return {wanted.at(0) ? scaled(dhidden, hidden) : Tensor(),
          wanted.at(1) ? scaled(dweight, weight) : Tensor()};
}

}  // namespace

void add_norm_and_loss(Operators& operators) {
  operators.add("rms_norm", rms_norm, rms_norm_backward);
  operators.add("linear_cross_entropy", linear_cross_entropy, linear_cross_entropy_backward);
}

}  // namespace weft::python
