// A fused softmax: two-dimensional tiles, reductions, and a compile-time constant.
//
// As five operators, a softmax passes over memory five times. This kernel keeps a whole row in a tile, so it
// reads each element once and writes it once.
#include <cmath>
#include <cstdio>

#include "common.h"
#include "weft/jit/runtime/stream.h"

using namespace weft;
using namespace weft::dsl;

// `width` is no view and no Scalar, so it is a constant: each value gets its own code.
void softmax_kernel(In x, Out y, int64_t width) {
  for (Scalar row : grid(x.size(0))) {
    // Padding of minus infinity changes neither the maximum nor the sum.
    const Tile values = x.load({row, 0}, {1, width}, -kInfinity);
    const Tile e = exp(values - max(values, 1));
    y.store({row, 0}, e / sum(e, 1));
  }
}

Tensor softmax(const Tensor& x) {
  Tensor y = Tensor::empty_like(x);
  launch(softmax_kernel, x, y, next_power_of_two(x.size(1)));
  return y;
}

int main() {
  constexpr int64_t kRows = 203;
  constexpr int64_t kColumns = 781;
  const Tensor x = randn({kRows, kColumns});

  std::vector<float> expected = x.to_floats();
  for (int64_t r = 0; r < kRows; ++r) {
    const std::span row = std::span(expected).subspan(r * kColumns, kColumns);
    double total = 0;
    for (const float value : row) total += std::exp(value);
    for (float& value : row) value = std::exp(value) / total;
  }
  check_close("softmax", softmax(x), tensor_of(expected, x.shape()));
  check_against_interpreter(softmax, {x.transposed()});
  // A race shows only on a full GPU, and not at every launch.
  if (x.device().is_cuda())
    check_repeatable("softmax",
                     [large = large_randn({65536, kColumns})] { return std::vector{softmax(large)}; });

  // Work on a GPU is asynchronous, so the stream times it. The kernel is compiled by now.
  const double seconds = Stream::current(x.device()).time([&] { softmax(x); });
  std::printf("softmax is right on %s, and took %.0f us\n", x.device().info().id.c_str(), seconds * 1e6);
}
