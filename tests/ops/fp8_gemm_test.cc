#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/fp8/gemm.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using ops::kFp8Block;

/// Hopper's tensor cores keep 14 bits of a running sum, and truncate it at each of its steps of 32 terms.
double fp8_sum_error(int64_t terms) { return 0x1p-13 * static_cast<double>(ceil_div(terms, 32)); }

/// Normal values whose size changes from block to block by up to a factor of 64.
Array uneven_values(const Shape& shape, uint32_t seed) {
  const Array values = randn(shape, Seed{seed}, Device::interpreter());
  return tabulate(shape, [&](const Shape& i) {
    return std::ldexp(at(values, i),
                      static_cast<int>((3 * (i.back() / kFp8Block) + i.end()[-2] / 100 + seed) % 7));
  });
}

Array decoded(const ops::Fp8Rows& x) {
  const Array codes = x.codes;
  const Array scales = x.scales;
  return tabulate(codes.shape, [&](const Shape& i) { return at(codes, i) * scales(i[0], i[1] / kFp8Block); });
}

Array decoded(const ops::Fp8Weights& w) {
  const Array codes = w.codes;
  const Array scales = w.scales;
  return tabulate(codes.shape, [&](const Shape& i) {
    return at(codes, i) * scales(i[0], i[1] / kFp8Block, i[2] / kFp8Block);
  });
}

/// Row r of the result is row `rows[r]` of x times the transpose of matrix `matrices[r]`.
Array expected_product(const Array& x, const Array& w, const std::vector<int64_t>& rows,
                       const std::vector<int64_t>& matrices) {
  const int64_t depth = x.size(1);
  return tabulate({std::ssize(rows), w.size(1)}, [&](const Shape& i) {
    const double* left = &x.values[rows[i[0]] * depth];
    const double* right = &w.values[(matrices[i[0]] * w.size(1) + i[1]) * depth];
    double total = 0;
    for (int64_t k = 0; k < depth; ++k) total += left[k] * right[k];
    return total;
  });
}

TEST_P(EveryBackend, Fp8QuantizationRoundsEachBlockByItsOwnScale) {
  const auto expect_rounded = [](const Array& got, const Array& values,
                                 const std::function<double(const Shape&)>& scale_of) {
    const Array excess = tabulate(values.shape, [&](const Shape& i) {
      // Half a unit in the last place, or half the smallest subnormal.
      const double allowed = std::max(std::abs(at(values, i)) / 16, scale_of(i) * 0x1p-10) * (1 + 1e-5);
      return std::abs(at(got, i) - at(values, i)) - allowed;
    });
    EXPECT_TRUE(std::ranges::all_of(excess.values, [](double v) { return v <= 0; }));
  };
  const Array x = uneven_values({37, 300}, 1);
  const ops::Fp8Rows rows = ops::quantize_fp8_rows(x.to(device()));
  const Array row_scales = tabulate({37, 3}, [&](const Shape& i) {
    double largest = 0;
    for (int64_t k = i[1] * kFp8Block; k < std::min<int64_t>(300, (i[1] + 1) * kFp8Block); ++k)
      largest = std::max(largest, std::abs(x(i[0], k)));
    return largest / 448;
  });
  EXPECT_THAT(rows.scales, IsClose(row_scales, tolerance(f32, 1, 2)));
  expect_rounded(decoded(rows), x, [&](const Shape& i) { return row_scales(i[0], i[1] / kFp8Block); });

  const Array w = uneven_values({2, 130, 200}, 2);
  const ops::Fp8Weights weights = ops::quantize_fp8_weights(w.to(device()));
  const Array block_scales = weights.scales;
  expect_rounded(decoded(weights), w,
                 [&](const Shape& i) { return block_scales(i[0], i[1] / kFp8Block, i[2] / kFp8Block); });
  const ops::Fp8Weights transposed = ops::quantize_fp8_weights(w.to(device()).transposed());
  EXPECT_THAT(transposed.codes.transposed(), IsExactly(weights.codes));
  EXPECT_THAT(transposed.scales.transposed(), IsExactly(block_scales));
}

TEST_P(EveryBackend, Fp8MatmulAppliesEachBlocksScales) {
  const ops::Fp8Rows x = ops::quantize_fp8_rows(uneven_values({136, 300}, 1).to(device()));
  const ops::Fp8Weights w = ops::quantize_fp8_weights(uneven_values({1, 264, 300}, 2).to(device()));
  std::vector<int64_t> rows(136);
  std::iota(rows.begin(), rows.end(), 0);
  EXPECT_THAT(
      ops::fp8_matmul(x, w, f32),
      IsClose(expected_product(decoded(x), decoded(w), rows, std::vector<int64_t>(136)), fp8_sum_error(300)));
  EXPECT_THAT(message_of<ShapeError>([&] { ops::fp8_matmul({x.codes, x.scales.slice(1, 0, 2)}, w, f32); }),
              testing::HasSubstr("x's scales"));
}

TEST_P(EveryBackend, Fp8GroupedMatmulTakesZerosOutliersAndEmptyGroups) {
  // Blocks of zeros come first, between and last, beside values from 2^-30 to 2^40.
  const Array normal = uneven_values({70, 512}, 1);
  const Array values = tabulate(normal.shape, [&](const Shape& i) {
    const int64_t block = i[1] / kFp8Block;
    if (i[0] == 5 || block == i[0] % 5) return 0.0;
    return std::ldexp(at(normal, i), i[0] % 3 == 0 && block == 1 ? 40 : i[0] % 3 == 1 ? -30 : 0);
  });
  Array matrices = uneven_values({3, 72, 512}, 2);
  for (int64_t n = 0; n < 72; ++n) std::fill_n(&matrices.values[n * 512 + 2 * kFp8Block], kFp8Block, 0);
  const ops::Fp8Rows x = ops::quantize_fp8_rows(values.to(device()));
  const ops::Fp8Weights w = ops::quantize_fp8_weights(matrices.to(device()));

  const ops::RowGroups groups(integers({0, 41, 41, 70}, device()), 70);
  std::vector<int64_t> owners(70, 2);
  std::fill_n(owners.begin(), 41, 0);
  for (const int64_t stride : {1, 3}) {
    std::vector<int64_t> rows;
    for (int64_t r = 0; r < 70; ++r) rows.push_back(r * stride % 70);
    const Tensor y =
        ops::fp8_grouped_matmul(x, w, groups, f32, stride == 1 ? Tensor() : integers(rows, device()));
    const Array expected = expected_product(decoded(x), decoded(w), rows, owners);
    // Each row on its own, so that the large ones hide nothing.
    for (int64_t r = 0; r < 70; ++r) {
      const Array row = tabulate({72}, [&](const Shape& i) { return expected(r, i[0]); });
      EXPECT_THAT(y.select(0, r), IsClose(row, fp8_sum_error(512))) << "row " << r;
    }
  }
}

}  // namespace
}  // namespace weft::test
