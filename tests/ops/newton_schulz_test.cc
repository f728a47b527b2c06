#include <cmath>
#include <cstdint>

#include "weft/ops/matmul/matmul.h"
#include "weft/ops/optimizer/muon.h"
#include "weft/tests/ops/common.h"

namespace weft::test {
namespace {

/// The same five steps by whole GEMMs on the CPU.
Array plain_newton_schulz(const Tensor& matrix) {
  const auto product = [](const Array& a, const Array& b, bool transposes_b) -> Array {
    const Tensor right = b.to(Device::cpu());
    return ops::matmul(a.to(Device::cpu()), transposes_b ? right.transposed() : right);
  };
  Array x = 1 / std::sqrt(inner(matrix, matrix)) * Array(matrix);
  for (int step = 0; step < 5; ++step) {
    const Array gram = product(x, x, true);
    x = 3.4445 * x + product(-4.775 * gram + 2.0315 * product(gram, gram, false), x, false);
  }
  return x;
}

// An odd and an even number of blocks along the diagonal, each with a ragged last one, for every back end's
// tiles.
TEST_P(EveryBackend, NewtonSchulzMirrorsTheBlocksOfItsSymmetricResults) {
  const bool is_slow = GetParam() == Backend::interpreter;
  for (const int64_t rows : is_slow ? Shape{72} : Shape{264, 520}) {
    const Tensor stack = randn({2, rows, 2 * rows}, Seed{1}, device());
    const Array expected = plain_newton_schulz(stack.select(0, 1));
    // Each of the five steps can enlarge an error by 3.4 times.
    EXPECT_THAT(ops::orthogonalize(stack, f32).multiplied().select(0, 1), IsClose(expected, 1e-4)) << rows;
    if (is_slow) continue;
    EXPECT_THAT(ops::orthogonalize(stack, f16).multiplied().select(0, 1),
                IsClose(expected, tolerance(f16, 1, 60)))
        << rows;
  }
}

}  // namespace
}  // namespace weft::test
