#include "weft/nn/layers/linear.h"

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"

namespace weft::nn {

Linear::Linear(const Projection& projection, const ParameterFactory& factory, bool has_bias)
    : weight(factory.weight_of(projection)), bias(has_bias ? factory.bias_of(projection) : Parameter()) {}

void Linear::members(const Visitor& visit) {
  visit("weight", weight);
  if (bias.value().defined()) visit("bias", bias);
  visit_adapters(visit, adapters);
}

Variable Linear::product(const Variable& x) const {
  return adapted_linear(x, weight, for_pass(adapters, weight.value().size(0)));
}

Variable Linear::biased(const Variable& y) const { return bias.value().defined() ? add_bias(y, bias) : y; }

}  // namespace weft::nn
