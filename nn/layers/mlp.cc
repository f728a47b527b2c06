#include "weft/nn/layers/mlp.h"

#include <absl/strings/str_cat.h>

#include "weft/nn/functions/activations.h"

namespace weft::nn {
namespace {

Units width_units(const MlpShape& shape) {
  return {shape.width, absl::StrCat("a feed-forward layer's width of ", shape.width)};
}

}  // namespace

Mlp::Mlp(const MlpShape& shape, const ParameterFactory& factory)
    : gate_up({shape.hidden,
               {{"gate", shape.width}, {"up", shape.width}},
               "mlp",
               TensorParallel::column,
               width_units(shape)},
              factory, shape.has_bias),
      down({shape.width, {{"down", shape.hidden}}, "mlp", TensorParallel::row, width_units(shape)}, factory,
           shape.has_bias),
      activation(shape.activation) {}

void Mlp::members(const Visitor& visit) {
  visit("gate_up", gate_up);
  visit("down", down);
}

Variable Mlp::forward(const Variable& x, LayerContext& /*context*/) const {
  return down.forward(activate(activation, gate_up.forward(region.enter(x))), region.leave);
}

}  // namespace weft::nn
