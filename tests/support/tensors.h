// Tensors for tests. They are made on the host, so a seed gives the same values on every device.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::test {

struct Seed {
  uint32_t value;
};

/// Normal values with mean 0.
Tensor randn(const Shape& shape, Seed seed, Device device, DType dtype = f32, float deviation = 1);
/// Uniform in [0, end).
Tensor random_integers(const Shape& shape, int64_t end, Seed seed, Device device, DType dtype = i32);

/// i32, of rank 1.
Tensor integers(const std::vector<int64_t>& values, Device device);
/// f32, of rank 0.
Tensor scalar(float value, Device device);

}  // namespace weft::test
