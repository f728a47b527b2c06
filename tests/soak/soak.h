// The soak tests look for races. Each runs its work 100 times, at sizes that fill a GPU many times over, and
// compares the results bit for bit. The other tests check that the results are right.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>

#include "weft/jit/compare.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/backends.h"

namespace weft::test {

/// Runs on `cuda` and `cuda_portable`.
class Soak : public EveryBackend {
 protected:
  /// Normal values, other ones at each call.
  Tensor values(const Shape& shape, DType dtype = bf16, float deviation = 1) {
    const Tensor x = Tensor::empty(shape, f32, device());
    ops::fill_normal(x, {.seed = ++seed_, .deviation = deviation});
    Tensor converted = Tensor::empty(shape, dtype, device());
    ops::copy(x, converted);
    return converted;
  }

  [[nodiscard]] Tensor empty(const Shape& shape, DType dtype = f32) const {
    return Tensor::empty(shape, dtype, device());
  }

 private:
  uint64_t seed_ = 0;
};

}  // namespace weft::test
