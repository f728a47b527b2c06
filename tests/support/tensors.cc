#include "weft/tests/support/tensors.h"

#include <random>

namespace weft::test {

Tensor randn(const Shape& shape, Seed seed, Device device, DType dtype, float deviation) {
  std::mt19937 engine(seed.value);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(element_count(shape));
  for (float& value : values) value = normal(engine);
  return Tensor::from_floats(values, shape, dtype, device);
}

Tensor random_integers(const Shape& shape, int64_t end, Seed seed, Device device, DType dtype) {
  std::mt19937 engine(seed.value);
  std::uniform_int_distribution<int64_t> uniform(0, end - 1);
  std::vector<int64_t> values(element_count(shape));
  for (int64_t& value : values) value = uniform(engine);
  return Tensor::from_integers(values, shape, dtype, device);
}

Tensor integers(const std::vector<int64_t>& values, Device device) {
  return Tensor::from_integers(values, {std::ssize(values)}, i32, device);
}

Tensor scalar(float value, Device device) { return Tensor::from_floats({&value, 1}, {}, f32, device); }

}  // namespace weft::test
