// Kernels that lean on the GPU's pipelines: decoding before a product, and many instances to a block.
#include <cmath>

#include "weft/ops/attention/attention.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

/// y = x·wᵀ for w in NF4's layout: two codes a byte, the first in the high half, and a scale for each 64.
/// Computing yᵀ makes the decoded weights the product's register operand.
void four_bit_product(In x, In codes, In scales, In book, Out y) {
  for (auto [m, n] : tiles(y.size(0), 64, y.size(1), 128).scheduled({.warps = 8, .persistent = true})) {
    const Tile values = book.load({0}, {16});
    Tile acc = zeros({128, 64});
    for (Scalar block : range(scales.size(1)).pipelined(4)) {
      const Tile bytes = codes.load({n, block * 32}, {128, 32});
      const Tile scale = scales.load({n, block}, {128, 1});
      const Tile tokens = x.load({m, block * 64}, {64, 64});
      const Tile weights = lookup(values, join(bytes >> 4, bytes & 15)) * scale;
      acc = dot(weights.to(x.dtype()), tokens.transposed(), acc);
    }
    y.store({m, n}, acc.transposed());
  }
}

TEST_P(EveryBackend, FourBitWeightsDecodeInsideAProduct) {
  const Array x = whole_numbers({70, 192}, -2, 2, 1);
  const Array codes = whole_numbers({136, 96}, 0, 255, 2);
  const Array scales = whole_numbers({136, 3}, 1, 3, 3);
  const Array book = whole_numbers({16}, -20, 20, 4);
  const Array expected = tabulate({70, 136}, [&](const Shape& i) {
    double total = 0;
    for (int64_t k = 0; k < 192; ++k) {
      const int64_t byte = std::lround(codes(i[1], k / 2));
      total += x(i[0], k) * book(k % 2 == 0 ? byte / 16 : byte % 16) * scales(i[1], k / 64);
    }
    return total;
  });
  const Tensor y = Tensor::empty(expected.shape, f32, device());
  launch(four_bit_product, x.to(device(), bf16), codes.to(device(), u8), scales.to(device()),
         book.to(device()), y);
  EXPECT_THAT(y, IsExactly(expected));
}

/// y = y + c + a times each of the first `steps[tile]` blocks of b, so that loops differ in length and some
/// are empty.
void uneven_products(In a, In b, In c, In steps, InOut y, const Schedule& schedule) {
  for (Scalar m : tiles(y.size(0), 64).scheduled(schedule)) {
    const Tile resident = a.load({m, 0}, {64, 32});
    Tile acc = zeros({64, 32});
    for (Scalar k : range(0, steps.at({m / 64}) * 32, 32).pipelined(3)) {
      acc = dot(resident, b.load({k, 0}, {32, 32}), acc);
    }
    acc += c.load({m, 0}, {64, 32});
    y.store({m, 0}, acc + y.load({m, 0}, {64, 32}));
  }
}

TEST_P(EveryBackend, RingsRunOnAcrossInstancesOfUnevenLength) {
  // On a GPU, several instances for each resident block.
  const bool on_gpu = is_gpu(GetParam());
  const int64_t rows = 64 * (on_gpu ? 2500 : 9) - 5;
  const Array a = whole_numbers({rows, 32}, -1, 1, 1);
  const Array b = whole_numbers({128, 32}, -1, 1, 2);
  const Array c = whole_numbers({rows, 32}, -9, 9, 3);
  const Array steps = whole_numbers({ceil_div(rows, 64)}, 0, 4, 4);
  const Array expected = tabulate(c.shape, [&](const Shape& i) {
    double total = 2 * c(i[0], i[1]);
    for (int64_t k = 0, end = std::lround(steps(i[0] / 64)) * 32; k < end; ++k)
      total += a.values[i[0] * 32 + k % 32] * b.values[k * 32 + i[1]];
    return total;
  });
  for (const Schedule& schedule : {Schedule{.persistent = true}, Schedule{.ping_pong = true},
                                   Schedule{.paired = true}, Schedule{.persistent = true, .paired = true}}) {
    const Tensor y = c.to(device(), bf16);
    launch(uneven_products, a.to(device(), bf16), b.to(device(), bf16), c.to(device(), bf16),
           steps.to(device(), i32), y, schedule);
    EXPECT_THAT(y, IsExactly(expected)) << to_string(schedule);
  }
}

/// Block `places[tile]` of y, and of the transposed z, is that of c plus a times each of the first
/// `steps[tile]` blocks of b. On Hopper a tile's stores run in the next tile's loop, which may be too short
/// for them.
void scattered_products(In a, In b, In c, In steps, In places, Out y, Out z) {
  for (Scalar tile : grid(steps.size(0)).scheduled({.warps = 8, .persistent = true})) {
    // TMA stores only at an origin that cannot be negative.
    const Scalar m = maximum(places.at({tile}), 0) * 128;
    const Tile addend = c.load({m}, {128}).column();
    Tile acc = zeros({128, 128});
    for (Scalar k : range(0, steps.at({tile}) * 16, 16).pipelined(3))
      acc = dot(a.load({m, 0}, {128, 16}), b.load({k, 0}, {16, 128}), acc);
    y.store({m, 0}, acc + addend);
    z.store({0, m}, (acc + addend).transposed());
  }
}

TEST_P(EveryBackend, StoresThatWaitForTheNextInstanceAllArrive) {
  // On a GPU some blocks get one instance more than others, and with 3 tiles most get none.
  for (const int64_t tiles : {3, is_gpu(GetParam()) ? 700 : 8}) {
    const int64_t rows = 128 * tiles - 8;
    const Array a = whole_numbers({rows, 16}, -1, 1, 1);
    const Array b = whole_numbers({144, 128}, -1, 1, 2);
    const Array c = whole_numbers({rows}, -9, 9, 3);
    const Array steps = whole_numbers({tiles}, 0, 9, 4);
    const Array places =
        tabulate({tiles}, [&](const Shape& i) { return static_cast<double>(tiles - 1 - i[0]); });
    const Array expected = tabulate({rows, 128}, [&](const Shape& i) {
      double total = c(i[0]);
      for (int64_t k = 0, end = std::lround(steps(tiles - 1 - i[0] / 128)) * 16; k < end; ++k)
        total += a.values[i[0] * 16 + k % 16] * b.values[k * 128 + i[1]];
      return total;
    });
    const Tensor y = Tensor::empty({rows, 128}, f32, device());
    const Tensor z = Tensor::empty({128, rows}, bf16, device());
    launch(scattered_products, a.to(device(), bf16), b.to(device(), bf16), c.to(device()),
           steps.to(device(), i32), places.to(device(), i32), y, z);
    EXPECT_THAT(y, IsExactly(expected));
    EXPECT_THAT(z.transposed(), IsExactly(expected));
  }
}

/// y = Σ |a·b|·b over the first `steps[tile]` blocks b, twice. With `exchanges`, each |a·b| is first lowered
/// by its columns' largest, which takes all warps.
void uneven_chains(In a, In b, In steps, Out y, int stages, bool exchanges) {
  for (Scalar m : tiles(y.size(0), 128).scheduled({.warps = 8, .persistent = true, .staggered = true})) {
    const Tile resident = a.load({m, 0}, {128, 16});
    Tile acc = zeros({128, 16});
    for ([[maybe_unused]] Scalar pass : range(2)) {
      for (Scalar k : range(0, steps.at({m / 128}) * 16, 16).pipelined(stages)) {
        const Tile block = b.load({k, 0}, {16, 16});
        const Tile sizes = abs(dot(resident, block));
        acc = dot((exchanges ? sizes - max(sizes, 0) : sizes).to(b.dtype()), block, acc);
      }
    }
    y.store({m, 0}, acc);
  }
}

TEST_P(EveryBackend, StaggeredWarpsStayInOrderOverLoopsOfUnevenLength) {
  const bool on_gpu = is_gpu(GetParam());
  const int64_t instances = on_gpu ? 700 : 5;
  const Tensor a = whole_numbers({128 * instances - 5, 16}, -2, 2, 1).to(device(), bf16);
  const Tensor b = whole_numbers({64, 16}, -2, 2, 2).to(device(), bf16);
  const Tensor steps = whole_numbers({instances}, 0, 4, 3).to(device(), i32);
  for (const auto& [stages, exchanges] : {std::pair{1, false}, {2, false}, {4, false}, {2, true}}) {
    const Tensor y = Tensor::empty(a.shape(), f32, device());
    launch(uneven_chains, a, b, steps, y, stages, exchanges);
    const Device reference =
        GetParam() == Backend::interpreter || on_gpu ? Device::cpu() : Device::interpreter();
    const Tensor expected = Tensor::empty(a.shape(), f32, reference);
    launch(uneven_chains, a.to(reference), b.to(reference), steps.to(reference), expected, stages, exchanges);
    EXPECT_THAT(y, IsExactly(expected)) << stages << " stages";
  }
}

/// Row m of y sums the blocks of 8 rows of x that every other entry in row m of `picks` names, plus its
/// number.
void picked_sums(In x, In picks, Out y) {
  for (Scalar m : tiles(y.size(0), 1)) {
    Tile total = zeros({8, 32});
    for (Scalar k : range(0, picks.size(1), 2).pipelined(3)) {
      total += x.load({picks.at({m, k}) * 8 + k, 0}, {8, 32});
    }
    y.store({m, 0}, sum(total, 0));
  }
}

TEST_P(EveryBackend, IndicesThatAreReadEarlyBelongToTheirStep) {
  const Array x = whole_numbers({90, 32}, -9, 9, 1);
  for (const int64_t length : {1, 9}) {
    const Array picks = whole_numbers({3, length}, 0, 9, 2);
    const Array expected = tabulate({3, 32}, [&](const Shape& i) {
      double total = 0;
      for (int64_t k = 0; k < length; k += 2) {
        for (int64_t row = 0; row < 8; ++row) total += x(std::lround(picks(i[0], k)) * 8 + k + row, i[1]);
      }
      return total;
    });
    const Tensor y = Tensor::empty(expected.shape, f32, device());
    launch(picked_sums, x.to(device()), picks.to(device(), i32), y);
    EXPECT_THAT(y, IsExactly(expected));
  }
}

/// Makes normal values that bf16 holds exactly, on one device and in one dtype.
struct Inputs {
  Device device;
  DType dtype;
  /// What the GPU's forward pass rounded and kept for backward.
  Tensor& kept;

  Tensor operator()(const Shape& shape, uint32_t seed, float deviation = 1) const {
    return ops::cast(randn(shape, Seed{seed}, device, bf16, deviation), dtype);
  }

  /// A gradient is that of the values which forward kept, so the reference takes the GPU's.
  [[nodiscard]] Tensor keep(const Tensor& own) const {
    return device.is_cuda() ? kept = own : ops::cast(kept.to(device), dtype);
  }
};

/// Runs `outputs` on this GPU in bf16, and in `reference` on the CPU, which the operators' own tests hold to
/// host references.
void expect_like_cpu(Device gpu, DType reference, double error,
                     const std::function<std::vector<Tensor>(const Inputs&)>& outputs) {
  Tensor kept;
  const std::vector<Tensor> first = outputs({gpu, bf16, kept});
  const std::vector<Tensor> second = outputs({gpu, bf16, kept});
  const std::vector<Tensor> expected = outputs({Device::cpu(), reference, kept});
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_THAT(first[i], IsClose(expected[i], error)) << "output " << i;
    EXPECT_TRUE(first[i].to_bytes() == second[i].to_bytes()) << "output " << i << " changed between runs";
  }
}

TEST_P(EveryBackend, ExpertsAndAttentionHoldAtSizesThatFillAGpu) {
  if (!is_gpu(GetParam())) GTEST_SKIP() << "only for a GPU";
  // The experts round at the same places on every device. Attention's places depend on its tiles.
  expect_like_cpu(device(), bf16, tolerance(bf16, 4096, /*roundings=*/4), [](const Inputs& input) {
    const ops::ExpertWeights weights{input({12, 512, 256}, 1, 0.06F), input({12, 256, 256}, 2, 0.06F)};
    const Tensor x = input({6007, 256}, 3);
    const Tensor routing = randn({6007, 4}, Seed{4}, input.device);
    const ops::DispatchPlan plan =
        ops::plan_dispatch(random_integers({6007, 4}, 11, Seed{5}, input.device), 12);
    const Tensor dgate_up = Tensor::empty(weights.gate_up.shape(), f32, input.device);
    const Tensor ddown = Tensor::empty(weights.down.shape(), f32, input.device);
    const auto [out, kept] = ops::fused_experts(x, weights, plan, routing);
    const auto [dx, drouting] = ops::fused_experts_backward(input(x.shape(), 6), x, weights, plan, routing,
                                                            input.keep(kept), {dgate_up}, {ddown});
    return std::vector{out, dx, drouting, dgate_up, ddown};
  });
  for (const int64_t d : {64, 128}) {
    expect_like_cpu(device(), f32, tolerance(bf16, 2048, /*roundings=*/4), [&](const Inputs& input) {
      const ops::PackedLayout layout({0, 1500, 1501, 2270, 4100}, input.device);
      const auto heads = [&](int64_t count, uint32_t seed) { return input({4100, count, d}, seed); };
      const ops::Qkv in{heads(8, 1), heads(4, 2), heads(4, 3)};
      const ops::Qkv gradients{heads(8, 4), heads(4, 4), heads(4, 4)};
      const ops::AttentionResult result = ops::attention(in, layout, {.scale = 0.1F});
      ops::attention_backward(heads(8, 5), in, {input.keep(result.out), result.log_sum}, layout, gradients,
                              {.scale = 0.1F});
      return std::vector{result.out, gradients.q, gradients.k, gradients.v};
    });
  }
}

TEST_P(EveryBackend, AWindowsEdgeTouchesNoMemoryBeforeItsTensor) {
  if (GetParam() != Backend::cuda) GTEST_SKIP() << "only for a GPU";
  // Group 0 ends within a tile, in a matrix so large that little is mapped before it.
  constexpr int64_t kRows = int64_t{1} << 23;
  const Tensor ones = Array::filled({70, 64}, 1).to(device(), bf16);
  const Tensor out = Tensor::empty({2, 64, 64}, f32, device());
  const ops::RowGroups groups(integers({0, 70, kRows}, device()), kRows);
  const Tensor rows = Tensor::zeros({kRows, 64}, bf16, device());
  ops::copy(ones, rows.slice(0, 0, 70));
  ops::grouped_outer_product(rows, rows, groups, {out});
  EXPECT_THAT(out, IsExactly(tabulate(out.shape(), [](const Shape& i) { return i[0] == 0 ? 70 : 0; })));
}

}  // namespace
}  // namespace weft::test
