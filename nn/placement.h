#pragma once

#include <utility>

#include "weft/nn/parameter.h"

namespace weft::nn {

/// The device and the dtype of parameters. Activations follow them.
struct Placement {
  Device device;
  DType dtype = f32;

  /// A parameter that has a shape, but no memory yet.
  [[nodiscard]] Parameter declare(Shape shape) const {
    return Parameter(Tensor::unbacked(std::move(shape), dtype, device));
  }
};

}  // namespace weft::nn
