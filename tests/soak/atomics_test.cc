// Kernels in which instances hand memory over, or threads share counters.
#include "weft/dsl/algorithm.h"
#include "weft/jit/launch.h"
#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

/// The last split of each tile adds up all in a fixed order, so any other result comes from a stale part.
void split_gemm(In a, In b, InOut parts, InOut arrivals, Out c, const Schedule& schedule) {
  const Scalar splits = parts.size(0);
  for (auto [row, column, split] : grid(arrivals.size(0), arrivals.size(1), splits).scheduled(schedule)) {
    const Indices origin{row * 64, column * 64};
    Tile acc = zeros({64, 64});
    for (Scalar k : range(split * 64, a.size(1), splits * 64).pipelined(3))
      acc = dot(a.load({row * 64, k}, {64, 64}), b.load({k, column * 64}, {64, 64}), acc);
    parts[split].store(origin, acc);
    when(arrivals.fetch_add_at({row, column}, 1) == splits - 1, [&] {
      Tile total = zeros({64, 64});
      for (Scalar part : range(splits)) total += parts[part].load(origin, {64, 64});
      c.store(origin, total);
    });
  }
}

TEST_P(Soak, TheLastSplitOfAGemmSeesAllParts) {
  const Tensor a = values({1024, 4096});
  const Tensor b = values({4096, 1024});
  for (const Schedule& schedule : {Schedule{}, Schedule{.persistent = true}, Schedule{.ping_pong = true}}) {
    check_repeatable("split_gemm " + to_string(schedule), [&] {
      const Tensor c = empty({1024, 1024});
      launch(split_gemm, a, b, Tensor::zeros({8, 1024, 1024}, f32, device()),
             Tensor::zeros({16, 16}, i32, device()), c, schedule);
      return std::vector{c};
    });
  }
}

void sort_and_count(In x, Out order, Out counts) {
  for (Scalar row : grid(x.size(0)).scheduled({.persistent = true})) {
    const Tile bytes = x[row].load({0}, {1024});
    order[row].store({0}, shift(argsort(bytes, 0), 0, 1));
    counts[row].store({0}, histogram(bytes, 256));
  }
}

TEST_P(Soak, SortsShiftsAndHistogramsShareTheirScratch) {
  const Tensor x = random_integers({8192, 1024}, 256, Seed{1}, device(), u8);
  check_repeatable("sort_and_count", [&] {
    std::vector written{empty(x.shape(), i32), empty({8192, 256}, i32)};
    launch(sort_and_count, x, written[0], written[1]);
    return written;
  });
}

}  // namespace
}  // namespace weft::test
