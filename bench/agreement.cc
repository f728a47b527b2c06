#include "weft/bench/agreement.h"

#include <cmath>
#include <vector>

#include "weft/ops/elementwise/copy.h"

namespace weft::bench {

void check_agreement(benchmark::State& state, const Tensor& got, const Tensor& expected, bool in_fp8) {
  const std::vector<float> a = ops::contiguous(got).to_floats();
  const std::vector<float> b = ops::contiguous(expected).to_floats();
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    difference += std::pow(a[i] - b[i], 2);
    size += std::pow(b[i], 2);
  }
  // Each rounding costs up to 2⁻⁸. In e4m3 it costs 2.7% on average, and eight of them add as a random walk.
  if (!(std::sqrt(difference / size) < (in_fp8 ? 0.027 * std::sqrt(8) : 4.0 / 256)))
    state.SkipWithError("wrong result");
}

}  // namespace weft::bench
