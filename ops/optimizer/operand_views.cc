#include "weft/ops/optimizer/operand_views.h"

#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

Tensor flat_floats(Check& check, std::string_view name, const Tensor& tensor, const Shape& shape) {
  check.floats(name, tensor, shape);
  return check.flat(name, tensor);
}

}  // namespace

Weights flat(Check& check, const Weights& weights, const Shape& shape) {
  return {
      flat_floats(check, "the parameter", weights.values, shape),
      weights.rounded.defined() ? flat_floats(check, "its rounded copy", weights.rounded, shape) : Tensor()};
}

ScaledGradient flat(Check& check, const ScaledGradient& gradient, const Shape& shape) {
  const auto number = [&](std::string_view name, const Tensor& tensor) {
    return tensor.defined() ? check.number(name, tensor) : Tensor();
  };
  return {flat_floats(check, "the gradient", gradient.values, shape), gradient.scale,
          number("the gradient's factor", gradient.factor), number("the skip flag", gradient.skip)};
}

Tensor flat_state(Check& check, std::string_view name, const Tensor& state, const Shape& shape, DType dtype) {
  check.tensor(name, state, shape, dtype);
  return check.flat(name, state);
}

int64_t update_extent(Device device) { return tile_elements(device, /*per_thread=*/8); }

void WeightsView::store(const dsl::Scalar& first, const dsl::Tile& updated) const {
  values.store({first}, updated);
  if (rounded) rounded->store({first}, updated);
}

}  // namespace weft::ops
