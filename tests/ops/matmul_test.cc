#include "weft/ops/matmul/matmul.h"

#include <cmath>

#include "weft/ops/matmul/grouped.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

/// Random values whose last two dimensions lie in memory in order, or swapped.
Tensor operand(Shape shape, bool swapped, Seed seed, Device device, DType dtype) {
  if (!swapped) return randn(shape, seed, device, dtype);
  std::swap(shape[shape.size() - 2], shape.back());
  return randn(shape, seed, device, dtype).transposed();
}

struct Product {
  DType dtype;
  int64_t m, n, k;
  bool a_swapped = false;
  bool b_swapped = false;
};

void expect_product(const Product& p, Device device) {
  SCOPED_TRACE(describe(p.dtype, {p.m, p.n, p.k, p.a_swapped, p.b_swapped}));
  const Tensor a = operand({p.m, p.k}, p.a_swapped, Seed{1}, device, p.dtype);
  const Tensor b = operand({p.k, p.n}, p.b_swapped, Seed{2}, device, p.dtype);
  EXPECT_THAT(ops::matmul(a, b), IsClose(reference::matmul(a, b), tolerance(p.dtype, p.k)));
}

TEST_P(EveryBackend, MatmulTakesEveryTranspositionOfAlignedOperands) {
  // Several ragged tiles on each axis, and more steps along K than a pipeline has stages.
  for (const bool a_swapped : {false, true}) {
    for (const bool b_swapped : {false, true})
      expect_product({bf16, 136, 264, 392, a_swapped, b_swapped}, device());
  }
}

TEST_P(EveryBackend, MatmulTakesUnalignedOperands) {
  expect_product({bf16, 131, 67, 75, false, true}, device());
  expect_product({bf16, 131, 67, 75, true, false}, device());
  expect_product({f32, 131, 67, 75, true, true}, device());
}

TEST_P(EveryBackend, MatmulTakesEveryFloatTypeAndNarrowResults) {
  expect_product({f32, 132, 72, 100}, device());
  expect_product({f16, 136, 264, 72, false, true}, device());
  expect_product({bf16, 300, 32, 128, false, true}, device());
}

TEST_P(EveryBackend, MatmulTakesTheFewRowsOfGeneration) {
  for (const int64_t rows : {1, 3, 7}) {
    expect_product({f32, rows, 131, 256, false, true}, device());
    expect_product({bf16, rows, 67, 75, false, true}, device());
    expect_product({f32, rows, 67, 75, true, false}, device());
  }
}

TEST_P(EveryBackend, MatmulStoresThenAddsIntoF32) {
  // The second has a weight gradient's shape: a small result of a long sum.
  for (const Product& p : {Product{bf16, 136, 264, 72}, Product{bf16, 32, 72, 4100}}) {
    SCOPED_TRACE(p.k);
    const Tensor a = operand({p.m, p.k}, /*swapped=*/true, Seed{1}, device(), p.dtype);
    const Tensor b = randn({p.k, p.n}, Seed{2}, device(), p.dtype);
    const Array expected = reference::matmul(a, b);
    const Tensor out = Tensor::empty({p.m, p.n}, f32, device());
    ops::matmul_into(a, b, {out});
    EXPECT_THAT(out, IsClose(expected, tolerance(f32, p.k)));
    ops::matmul_into(a, b, {.tensor = out, .accumulate = true});
    EXPECT_THAT(out, IsClose(2 * expected, tolerance(f32, p.k)));
  }
}

TEST_P(EveryBackend, MatmulTakesEmptyOperands) {
  expect_product({bf16, 0, 8, 8}, device());
  expect_product({bf16, 5, 8, 0}, device());
}

/// Groups that are empty at both ends and in the middle, short, and longer than a tile.
const std::vector<int64_t> kOffsets{0, 0, 3, 3, 203, 267, 267};
constexpr int64_t kGroups = 6;
constexpr int64_t kRows = 267;
constexpr int64_t kTokens = 50;

struct Grouped {
  DType dtype;
  int64_t n, k;
  bool gathers = false;
  bool swapped = false;
};

/// The operand that may be gathered, its sources, and the rows that they stand for.
struct Rows {
  Tensor x;
  Tensor sources;
  Array dense;

  Rows(const Grouped& c, Device device)
      : x(randn({c.gathers ? kTokens : kRows, c.k}, Seed{1}, device, c.dtype)),
        sources(c.gathers ? random_integers({kRows}, kTokens, Seed{2}, device) : Tensor()),
        dense(c.gathers ? reference::gathered(x, sources) : Array(x)) {}
};

Array group(const Array& x, int64_t g) { return reference::rows(x, kOffsets[g], kOffsets[g + 1]); }

TEST_P(EveryBackend, GroupedMatmulMatchesTheHost) {
  const ops::RowGroups groups(integers(kOffsets, device()), kRows);
  for (const Grouped& c : {Grouped{bf16, 264, 136, false, true}, Grouped{bf16, 264, 136, true, true},
                           Grouped{bf16, 136, 72, false, false}, Grouped{bf16, 37, 21, true, false},
                           Grouped{f32, 40, 36, true, true}}) {
    SCOPED_TRACE(describe(c.dtype, {c.n, c.k, c.gathers, c.swapped}));
    const Rows rows(c, device());
    const Tensor w = operand({kGroups, c.k, c.n}, c.swapped, Seed{3}, device(), c.dtype);
    std::vector<Array> parts;
    for (int64_t g = 0; g < kGroups; ++g)
      parts.push_back(reference::matmul(group(rows.dense, g), w.select(0, g)));
    EXPECT_THAT(ops::grouped_matmul(rows.x, w, groups, rows.sources),
                IsClose(reference::joined(parts, {kRows, c.n}), tolerance(c.dtype, c.k)));
  }
}

void expect_outer_product(const Grouped& c, DType result, bool accumulate, Device device) {
  SCOPED_TRACE(describe(c.dtype, {c.n, c.k, c.gathers}) + " into " + to_string(result));
  const Rows a(c, device);
  const Tensor b = randn({kRows, c.n}, Seed{3}, device, c.dtype);
  std::vector<Array> parts;
  for (int64_t g = 0; g < kGroups; ++g) {
    parts.push_back(reference::matmul(reference::transposed(group(a.dense, g)), group(b, g)));
  }
  const Shape shape{kGroups, c.k, c.n};
  const Tensor out =
      accumulate ? randn(shape, Seed{4}, device, result) : Tensor::empty(shape, result, device);
  const Array expected = reference::joined(parts, shape) + (accumulate ? Array(out) : Array::filled(shape));
  ops::grouped_outer_product(a.x, b, {integers(kOffsets, device), kRows}, {out, accumulate}, a.sources);
  EXPECT_THAT(out, IsClose(expected, tolerance(result, kRows)));
}

TEST_P(EveryBackend, GroupedOuterProductMatchesTheHost) {
  expect_outer_product({bf16, 264, 136}, bf16, /*accumulate=*/false, device());
  expect_outer_product({bf16, 264, 136, true}, f32, /*accumulate=*/true, device());
  expect_outer_product({bf16, 37, 21, true}, f32, /*accumulate=*/false, device());
  expect_outer_product({f32, 40, 36}, f32, /*accumulate=*/true, device());
}

TEST_P(EveryBackend, EmptyGroupsGetZeroGradients) {
  const auto gradient = [&](const std::vector<int64_t>& offsets) {
    const Tensor ones = Array::filled({offsets.back(), 8}, 1).to(device(), bf16);
    Tensor out = Tensor::empty({4, 8, 8}, f32, device());
    ops::grouped_outer_product(ones, ones, {integers(offsets, device()), offsets.back()}, {out});
    return out;
  };
  const auto all = [](double value) { return Array::filled({8, 8}, value); };
  EXPECT_THAT(gradient({0, 3, 3, 8, 8}),
              IsExactly(reference::joined({all(3), all(0), all(5), all(0)}, {4, 8, 8})));
  EXPECT_THAT(gradient({0, 0, 0, 0, 0}), IsExactly(Array::filled({4, 8, 8})));
}

TEST_P(EveryBackend, OneGroupsNaNStaysOutOfItsNeighboursGradients) {
  // Groups share a tile of rows here, and multiplying by zero would not hide a NaN.
  Array rows = Array::filled({8, 8}, 1);
  rows(3, 0) = NAN;
  const Tensor x = rows.to(device(), bf16);
  const Tensor out = Tensor::empty({4, 8, 8}, f32, device());
  ops::grouped_outer_product(x, x, {integers({0, 3, 4, 8, 8}, device()), 8}, {out});
  EXPECT_THAT(out.select(0, 0), IsExactly(Array::filled({8, 8}, 3)));
  EXPECT_THAT(out.select(0, 2), IsExactly(Array::filled({8, 8}, 4)));
}

TEST(Matmul, ErrorsNameTheCause) {
  EXPECT_THAT(message_of<ShapeError>([] { ops::matmul(blank({2, 3}), blank({4, 5})); }),
              HasSubstr("b has shape [4, 5]"));
  EXPECT_THAT(message_of<DTypeError>([] { ops::matmul(blank({2, 3}), blank({3, 5}, f16)); }),
              HasSubstr("b is f16"));
  const ops::RowGroups groups(integers({0, 1, 2}, Device::interpreter()), 2);
  EXPECT_THAT(message_of<ShapeError>([&] { ops::grouped_matmul(blank({2, 3}), blank({3, 3, 4}), groups); }),
              HasSubstr("w has shape [3, 3, 4]"));
}

}  // namespace
}  // namespace weft::test
