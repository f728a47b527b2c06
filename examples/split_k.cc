// A split-K GEMM in one launch: an atomic counter, release and acquire, and a step that is a scalar.
//
// A result of few tiles leaves most of a GPU idle, however long K is. So several instances share each tile,
// and each multiplies a part of K. None waits for another: each stores its part and counts itself, and the
// last to arrive adds them up. It does so in a fixed order, so the result has the same bits in every run,
// which `atomic_add` on the result would not give.
#include <cstdio>

#include "common.h"

using namespace weft;
using namespace weft::dsl;

constexpr int64_t kTile = 64;

// `parts` is [splits, M, N], and `arrivals` has a counter for each tile of c, which starts at 0.
void split_k_kernel(In a, In b, InOut parts, InOut arrivals, Out c) {
  const Scalar splits = parts.size(0);
  for (auto [row, column, split] : grid(arrivals.size(0), arrivals.size(1), splits)) {
    const Scalar m = row * kTile;
    const Scalar n = column * kTile;
    Tile acc = zeros({kTile, kTile});
    for (Scalar k : range(split * 64, a.size(1), splits * 64).pipelined(4)) {
      acc = dot(a.load({m, k}, {kTile, 64}), b.load({k, n}, {64, kTile}), acc);
    }
    // The update releases this store, and acquires those of all instances that counted before.
    parts[split].store({m, n}, acc);
    when(arrivals.fetch_add_at({row, column}, 1) == splits - 1, [&] {
      Tile total = zeros({kTile, kTile});
      for (Scalar part : range(splits)) total += parts[part].load({m, n}, {kTile, kTile});
      c.store({m, n}, total);
    });
  }
}

Tensor split_k(const Tensor& a, const Tensor& b) {
  constexpr int64_t kSplits = 8;
  const int64_t rows = a.size(0);
  const int64_t columns = b.size(1);
  Tensor c = Tensor::empty({rows, columns}, a.dtype(), a.device());
  launch(split_k_kernel, a, b, Tensor::empty({kSplits, rows, columns}, f32, a.device()),
         Tensor::zeros({ceil_div(rows, kTile), ceil_div(columns, kTile)}, i32, a.device()), c);
  return c;
}

int main() {
  constexpr int64_t kRows = 40;
  constexpr int64_t kDepth = 1000;
  constexpr int64_t kColumns = 72;
  const Tensor a = randn({kRows, kDepth}, bf16);
  const Tensor b = randn({kDepth, kColumns}, bf16);

  const std::vector<float> left = a.to_floats();
  const std::vector<float> right = b.to_floats();
  std::vector<float> expected(kRows * kColumns);
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    for (int64_t k = 0; k < kDepth; ++k)
      expected[i] += left[i / kColumns * kDepth + k] * right[k * kColumns + i % kColumns];
  }
  check_close("split_k", split_k(a, b), tensor_of(expected, {kRows, kColumns}, bf16));
  check_against_interpreter(split_k, {a, b});
  const Tensor tall = a.device().is_cuda() ? large_randn({1 << 15, kDepth}, bf16) : a;
  check_repeatable("split_k", [&] { return std::vector{split_k(tall, b)}; });
  std::printf("split_k is right on %s\n", a.device().info().id.c_str());
}
