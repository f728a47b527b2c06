#include "weft/nn/layers/linear.h"

#include "weft/nn/elementwise.h"

namespace weft::nn {

Linear::Linear(const Projection& projection, const ParameterFactory& factory, bool has_bias)
    : weight(factory.weight_of(projection)), bias(has_bias ? factory.bias_of(weight) : Parameter()) {}

void Linear::members(const Visitor& visit) {
  visit("weight", weight);
  if (bias.value().defined()) visit("bias", bias);
  visit_adapters(visit, adapters);
}

Variable Linear::forward(const Variable& x, const Region::Hook& reduce) const {
  const Variable projected = reduce(adapted_linear(x, weight, for_pass(adapters, weight.value().size(0))));
  return bias.value().defined() ? add_bias(projected, bias) : projected;
}

}  // namespace weft::nn
