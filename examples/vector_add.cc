// Vector addition: a kernel, its parallel loop, and a launch.
//
// A kernel is a C++ function that works on tiles. `launch` runs it once to record what it does, and compiles
// that for the device that holds the tensors.
#include <cstdio>

#include "common.h"

using namespace weft;
using namespace weft::dsl;

void add_kernel(In x, In y, Out sum) {
  // Each iteration is a program instance. They run in parallel, in any order.
  for (Scalar first : tiles(x.size(0), 1024)) {
    // The last tile needs no mask: past the end, loads give 0 and stores are dropped.
    sum.store({first}, x.load({first}, {1024}) + y.load({first}, {1024}));
  }
}

Tensor add(const Tensor& x, const Tensor& y) {
  Tensor sum = Tensor::empty_like(x);
  launch(add_kernel, x, y, sum);
  return sum;
}

int main() {
  constexpr int64_t kSize = 100'003;
  const Tensor x = randn({kSize});
  const Tensor y = randn({kSize});

  std::vector<float> expected = x.to_floats();
  const std::vector<float> addend = y.to_floats();
  for (int64_t i = 0; i < kSize; ++i) expected[i] += addend[i];
  check_close("x + y", add(x, y), tensor_of(expected, {kSize}), /*tolerance=*/0);

  // The same source serves other dtypes and strides. The interpreter defines what it must give.
  const Tensor pairs = randn({5000, 2}, bf16);
  check_against_interpreter(add, {pairs.select(1, 0), pairs.select(1, 1)});
  if (x.device().is_cuda())
    check_repeatable("x + x", [large = large_randn({1 << 25})] { return std::vector{add(large, large)}; });
  std::printf("vector addition is right on %s\n", x.device().info().id.c_str());
}
