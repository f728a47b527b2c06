#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Where a weight's gradient goes. With an absent tensor it is not computed. A step's first
/// contribution stores and later ones add, so gradients never need zeroing.
struct Destination {
  Tensor tensor;
  bool accumulate = false;

  [[nodiscard]] bool wanted() const { return tensor.defined(); }
};

}  // namespace weft::ops
