// Spellings that the CUDA back end rewrites into faster forms keep their meaning.
#include "weft/jit/launch.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

/// Runs the kernel on copies of the inputs, into zeros of the shape, and compares with the interpreter.
template <class Kernel, class... Inputs>
void expect_as_interpreted(Device device, double error, const Shape& shape, DType dtype, Kernel kernel,
                           const Inputs&... inputs) {
  const auto run = [&](Device on) {
    Tensor out = Tensor::zeros(shape, dtype, on);
    launch(kernel, inputs.to(on)..., out);
    return out;
  };
  EXPECT_THAT(run(device), IsClose(run(Device::interpreter()), error));
}

void transpose_tiles(In x, Out y) {
  for (auto [m, n] : tiles(x.size(0), 64, x.size(1), 128))
    y.store({n, m}, x.load({m, n}, {64, 128}).transposed());
}

TEST_P(EveryBackend, TransposesMoveEveryElementOfEachWidth) {
  for (const DType dtype : {u8, f16, f32}) {
    const Tensor x = random_integers({144, 208}, 256, Seed{1}, Device::interpreter(), dtype);
    expect_as_interpreted(device(), 0, {208, 144}, dtype, transpose_tiles, x);
  }
}

void read_pages(In cache, In pages, Out y) {
  for (Scalar i : grid(3)) {
    const Tile rows = iota(32).column();
    // The first span starts before the cache's rows, and the last ends after them.
    const Tile columns = iota(64) + i * 64 - 16;
    y.store_at({31 - rows, 64 * i + iota(64)}, cache.at({pages.at({rows / 8}), rows % 8, columns}, -1));
  }
}

TEST_P(EveryBackend, GathersOfWholeRowsKeepTheirBounds) {
  const Device host = Device::interpreter();
  expect_as_interpreted(device(), 0, {32, 184}, bf16, read_pages, randn({5, 8, 160}, Seed{1}, host, bf16),
                        integers({4, -1, 0, 5}, host));
}

void masked_product(In a, In b, Out y) {
  for (Scalar i : grid(2)) {
    const Tile left = where(iota(64) <= iota(64).column() + i, a.load({0, 0}, {64, 64}), 0.5);
    const Tile right = where(iota(64) < 50, b.load({0, 0}, {64, 64}), 0);
    // 0.1 is no bf16, so the second product stays in f32.
    y[i].store({0, 0}, dot(left, right.transposed()) + dot(where(iota(64) < 9, left, 0.1), right));
  }
}

void steered_product(In a, In b, Out y) {
  for (Scalar i : grid(2)) {
    Tile acc = zeros({64, 64});
    for (Scalar k : range(0, a.size(1), 64).pipelined(3)) {
      const Tile scores = dot(a.load({0, k}, {64, 64}), b.load({0, k}, {64, 64}).transposed());
      when((sum(scores) > 0) == (i == 0), [&] { acc = dot(scores.to(bf16), b.load({0, k}, {64, 64}), acc); });
    }
    y[i].store({0, 0}, acc);
  }
}

TEST_P(EveryBackend, MasksAndBranchesAroundProductsKeepTheirMeaning) {
  const Tensor a = randn({64, 512}, Seed{1}, Device::interpreter(), bf16);
  const Tensor b = randn({64, 512}, Seed{2}, Device::interpreter(), bf16);
  expect_as_interpreted(device(), tolerance(f32, 128), {2, 64, 64}, f32, masked_product, a, b);
  expect_as_interpreted(device(), tolerance(bf16, 512), {2, 64, 64}, f32, steered_product, a, b);
}

}  // namespace
}  // namespace weft::test
