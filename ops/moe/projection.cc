#include "weft/ops/moe/projection.h"

#include "weft/ops/check.h"

namespace weft::ops {
namespace {

void check_operands(Check& check, const ExpertRows& x, const Tensor& weights) {
  check.present("x", x.values());
  check.tensor("weights", weights, {x.experts(), Check::kAny, x.values().size(1)}, x.values().dtype());
}

/// Rows of `left` times matrices [E,K,N], where there may be no expert.
Tensor multiply(const ExpertRows& left, const Tensor& matrices, GroupedStrategy strategy) {
  if (left.experts() == 0) return Tensor::empty({0, matrices.size(2)}, matrices.dtype(), matrices.device());
  return grouped_matmul(left.values(), matrices, left.groups(), {}, strategy);
}

}  // namespace

ExpertRows expert_projection(const ExpertRows& x, const Tensor& weights, GroupedStrategy strategy) {
  Check check("expert_projection");
  check_operands(check, x, weights);
  return x.with_values(multiply(x, weights.transposed(), strategy));
}

ProjectionGradients expert_projection_backward(const Tensor& dy, const ExpertRows& x, const Tensor& weights,
                                               ProjectionWanted wanted, GroupedStrategy strategy) {
  Check check("expert_projection_backward");
  check_operands(check, x, weights);
  check.tensor("dy", dy, {x.values().size(0), weights.size(1)}, weights.dtype());

  ProjectionGradients gradients;
  if (wanted.input) gradients.input = multiply(x.with_values(dy), weights, strategy);
  if (wanted.weights) {
    gradients.weights = Tensor::empty(weights.shape(), f32, weights.device());
    if (x.experts() > 0) grouped_outer_product(dy, x.values(), x.groups(), {gradients.weights}, {}, strategy);
  }
  return gradients;
}

}  // namespace weft::ops
