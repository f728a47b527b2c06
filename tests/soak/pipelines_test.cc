// Kernels that lean on the hand-overs of jit/cuda/emit/ordering.h.
#include <string>
#include <vector>

#include "weft/jit/launch.h"
#include "weft/tests/jit/random_author.h"
#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {

INSTANTIATE_TEST_SUITE_P(, Soak, testing::Values(Backend::cuda, Backend::cuda_portable),
                         testing::PrintToStringParamName());

namespace {

using namespace dsl;

/// Its operands arrive by TMA, and pass through registers on their way to the tensor cores.
void converting_gemm(In a, In b, In scales, Out c) {
  for (auto [m, n] : tiles(c.size(0), 128, c.size(1), 128).warps(8)) {
    Tile acc = zeros({128, 128});
    for (Scalar k : range(0, a.size(1), 128).pipelined(3)) {
      const Tile left = a.load({m, k}, {128, 128}).to(bf16);
      const Tile right = b.load({n, k}, {128, 128}).to(bf16);
      acc += dot(left, right.transposed()) * scales[k / 128].load({m}, {128}).column();
    }
    c.store({m, n}, acc);
  }
}

TEST_P(Soak, AGemmThatConvertsItsOperands) {
  const Tensor a = values({4096, 4096}, i8, 30);
  const Tensor b = values({4096, 4096}, i8, 30);
  const Tensor scales = values({32, 4096}, f32);
  check_repeatable("converting_gemm", [&] {
    const Tensor c = empty({4096, 4096}, bf16);
    launch(converting_gemm, a, b, scales, c);
    return std::vector{c};
  });
}

/// A long pipelined loop whose tiles, schedule, transports and readers follow from `seed`, and an epilogue
/// whose tile may share the loop's ring.
void random_pipeline(In a, In b, In rows, In addend, Out c, uint32_t seed) {
  Dice dice(seed);
  const Schedule schedule{.warps = dice.pick({4, 8}),
                          .persistent = dice.one_in(2),
                          .ping_pong = dice.one_in(6),
                          .paired = dice.one_in(3)};
  const int64_t height = dice.pick({32, 64, 128});
  const int64_t width = dice.pick({64, 128});
  const int64_t depth = dice.pick({32, 64, 128});
  for (auto [m, n] : tiles(c.size(0), height, c.size(1), width).scheduled(schedule)) {
    const Tile at = dice.one_in(4) ? rows.load({m}, {height}) : m;
    Tile acc = zeros({height, width});
    for (Scalar k : range(0, a.size(1), depth).pipelined(dice.pick({1, 2, 3, 4}))) {
      const Tile left = a.load({at, k}, {height, depth});
      const Tile right = b.load({n, k}, {width, depth});
      switch (dice.below(5)) {
        case 0: acc = dot((left * 3).to(bf16), right.to(bf16).transposed(), acc); break;
        case 1: acc = dot(left.to(bf16), (right * 3).to(bf16).transposed(), acc); break;
        case 2: acc += dot(left.to(f16), right.to(f16).transposed()); break;
        case 3: acc += dot(left.to(bf16), right.to(bf16).transposed()) * sum(left, 1); break;
        default: acc += sum(left, 1) * max(right, 1).row();
      }
    }
    c.store({m, n}, dice.one_in(2) ? acc : acc + addend.load({m, n}, {height, width}));
  }
}

TEST_P(Soak, RandomPipelinesThatAreReadIntoRegisters) {
  const Tensor rows = random_integers({4096}, 4096, Seed{1}, device());
  const Tensor addend = values({4096, 4096});
  for (uint32_t seed = 0; seed < 24; ++seed) {
    Dice dice(~seed);
    const Tensor a = values({4096, 2048}, dice.pick({i8, e4m3, bf16}), 30);
    const Tensor b = values({4096, 2048}, dice.pick({i8, bf16}), 30);
    EXPECT_NO_THROW(check_repeatable("seed " + std::to_string(seed), [&] {
      const Tensor c = empty({4096, 4096}, bf16);
      launch(random_pipeline, a, b, rows, addend, c, seed);
      return std::vector{c};
    }));
  }
}

void many_random_instances(In first, In second, InOut state, Out totals, Out results, uint32_t seed) {
  Dice dice(~seed);
  const Schedule schedule{
      .warps = dice.pick({4, 8}), .persistent = true, .ping_pong = dice.one_in(4), .paired = dice.one_in(4)};
  for (Scalar i : grid(state.size(0)).scheduled(schedule))
    RandomAuthor(seed, {{first, second}, state[i], totals, results[i]}, i % 7, schedule.warps).write();
}

TEST_P(Soak, RandomPrograms) {
  constexpr int64_t kInstances = 2048;
  constexpr int64_t kSide = RandomAuthor::kSide;
  const Tensor first = random_integers({3, 80, 80}, 10, Seed{1}, device(), bf16);
  const Tensor second = random_integers({3, 48, 80}, 10, Seed{2}, device(), i8);
  for (uint32_t seed = 0; seed < 8; ++seed) {
    EXPECT_NO_THROW(check_repeatable("seed " + std::to_string(seed), [&] {
      std::vector written{
          Tensor::zeros({kInstances, 3, 32, 48}, bf16, device()), Tensor::zeros({3, 32, 32}, i32, device()),
          Tensor::zeros({kInstances, RandomAuthor::kVariables, kSide, kSide}, bf16, device())};
      launch(many_random_instances, first, second, written[0], written[1], written[2], seed);
      return written;
    }));
  }
}

}  // namespace
}  // namespace weft::test
