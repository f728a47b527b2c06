#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/dsl/shape.h"

namespace weft::jit {

/// The coordinates of the element with this row-major number.
inline Shape element_position(int64_t number, const Shape& shape) {
  Shape position = shape;
  for (size_t axis = shape.size(); axis-- > 0; number /= shape[axis]) position[axis] = number % shape[axis];
  return position;
}

}  // namespace weft::jit
