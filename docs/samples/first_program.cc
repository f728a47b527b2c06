// The first program of authoring.md. tests/package/run builds it as an outside project, and runs it.
#include <cstdio>

#include "weft/jit/launch.h"

using namespace weft;
using namespace weft::dsl;

void square(In x, Out y) {
  for (Scalar first : tiles(x.size(0), 256)) {  // In parallel, for each 256 elements.
    const Tile values = x.load({first}, {256});
    y.store({first}, values * values);
  }
}

int main() {
  const Device device = cuda_device_count() > 0 ? Device::cuda() : Device::cpu();
  const Tensor x = Tensor::from_floats({1, 2, 3}, {3}, f32, device);
  const Tensor y = Tensor::empty_like(x);
  launch(square, x, y);
  for (const float value : y.to_floats()) std::printf("%g\n", value);  // 1, 4 and 9
}
