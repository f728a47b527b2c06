// A `dot` that continues another's sum. On sm_90a these tests also fail if the assembler serializes `wgmma`.
#include <cmath>

#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

/// y = x·w + u·b, where each of `steps` further steps has 16 of the columns of u.
void gemm_and_further_steps(In x, In w, In u, In b, Out y, int64_t steps, const Schedule& schedule) {
  for (auto [m, n] : tiles(y.size(0), 128, y.size(1), 128).scheduled(schedule)) {
    Tile acc = zeros({128, 128});
    for (Scalar k : range(0, x.size(1), 64).pipelined(4))
      acc = dot(x.load({m, k}, {128, 64}), w.load({k, n}, {64, 128}), acc);
    for (int64_t k = 0; k < 16 * steps; k += 16)
      acc = dot(u.load({m, k}, {128, 16}), b.load({k, n}, {16, 128}), acc);
    y.store({m, n}, acc);
  }
}

TEST_P(EveryBackend, DotsAfterAPipelinedLoopContinueItsSum) {
  // On a GPU each block gets several instances, so that the ring's position runs on past the further steps.
  const int64_t rows = is_gpu(GetParam()) ? 128 * 500 + 5 : 133;
  const Array x = whole_numbers({rows, 72}, -1, 1, 1);
  const Array w = whole_numbers({72, 16}, -1, 1, 2);
  const Array u = whole_numbers({rows, 32}, -1, 1, 3);
  const Array b = whole_numbers({32, 16}, -1, 1, 4);
  for (const auto& [steps, schedule] :
       {std::pair(1, Schedule{.warps = 8}),
        std::pair(2, Schedule{.warps = 8, .persistent = true, .paired = true})}) {
    Array expected = Array::filled({rows, 16});
    for (int64_t i = 0; i < rows * 16; ++i) {
      for (int64_t k = 0; k < 72; ++k)
        expected.values[i] += x.values[i / 16 * 72 + k] * w.values[k * 16 + i % 16];
      for (int64_t k = 0; k < 16 * steps; ++k)
        expected.values[i] += u.values[i / 16 * 32 + k] * b.values[k * 16 + i % 16];
    }
    const Tensor y = Tensor::empty(expected.shape, bf16, device());
    launch(gemm_and_further_steps, x.to(device(), bf16), w.to(device(), bf16), u.to(device(), bf16),
           b.to(device(), bf16), y, steps, schedule);
    EXPECT_THAT(y, IsExactly(expected));
  }
}

/// Causal attention without its denominator, for scores q·kᵀ + q2·k2ᵀ to the base 2.
void attention_with_keys_in_two_parts(In q, In k, In q2, In k2, In v, Out y) {
  for (Scalar m : tiles(y.size(0), 128).warps(8)) {
    const Tile first = q.load({m, 0}, {128, 128});
    const Tile second = q2.load({m, 0}, {128, 64});
    Tile acc = zeros({128, 128});
    Tile top = full({128, 1}, -kInfinity);
    const auto step = [&](const Scalar& n, bool masked) {
      const Tile keys = k.load({n, 0}, {64, 128});
      const Tile keys2 = k2.load({n, 0}, {64, 64});
      Tile scores = dot(second, keys2.transposed(), dot(first, keys.transposed()));
      if (masked) scores = where(m + iota(128).column() >= n + iota(64).row(), scores, -kInfinity);
      const Tile next = maximum(top, max(scores, 1));
      acc = dot(exp2(scores - next).to(v.dtype()), v.load({n, 0}, {64, 128}), acc * exp2(top - next));
      top = next;
    };
    for (Scalar n : range(0, m, 64).pipelined(3)) step(n, false);
    for (Scalar n : range(m, m + 128, 64).pipelined(3)) step(n, true);
    y.store({m, 0}, acc * exp2(top));
  }
}

TEST_P(EveryBackend, ChainedDotsInTwoLoopsAddUp) {
  if (GetParam() == Backend::sm_80) GTEST_SKIP() << "its tiles are Hopper's";
  constexpr int64_t kTokens = 136;
  constexpr int64_t kWidth = 8;
  const Tensor all = randn({5, kTokens, kWidth}, Seed{1}, device(), bf16, 0.5F);
  const Array in = all;
  Array expected = Array::filled({kTokens, kWidth});
  for (int64_t t = 0; t < kTokens; ++t) {
    for (int64_t s = 0; s <= t; ++s) {
      double score = 0;
      for (int64_t d = 0; d < kWidth; ++d) score += in(0, t, d) * in(1, s, d) + in(2, t, d) * in(3, s, d);
      for (int64_t d = 0; d < kWidth; ++d) expected(t, d) += std::exp2(score) * in(4, s, d);
    }
  }
  const Tensor y = Tensor::empty(expected.shape, bf16, device());
  launch(attention_with_keys_in_two_parts, all.select(0, 0), all.select(0, 1), all.select(0, 2),
         all.select(0, 3), all.select(0, 4), y);
  EXPECT_THAT(y, IsClose(expected, tolerance(bf16, kTokens, /*roundings=*/2)));
}

}  // namespace
}  // namespace weft::test
