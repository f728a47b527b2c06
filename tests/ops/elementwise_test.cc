#include <cmath>

#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

TEST_P(EveryBackend, CastRoundsAsTheHostDoes) {
  const Tensor x = randn({3, 1001}, Seed{1}, device());
  EXPECT_THAT(ops::cast(x, bf16), IsExactly(Array(x).to(device(), bf16)));
  EXPECT_EQ(ops::cast(x, f32).data(), x.data());
  EXPECT_EQ(ops::cast(x.slice(0, 0, 0), f16).shape(), (Shape{0, 1001}));
}

TEST_P(EveryBackend, ContiguousReadsTransposedAndRepeatedViews) {
  const Tensor x = randn({70, 131}, Seed{1}, device(), f16);
  for (const Tensor& view : {x.transposed(), x.select(0, 2).broadcast({5, 131})}) {
    const Tensor dense = ops::contiguous(view);
    EXPECT_TRUE(dense.is_contiguous());
    EXPECT_THAT(dense, IsExactly(view));
  }
}

TEST_P(EveryBackend, CopyCoversFiveDimensionsThatDoNotMerge) {
  const Tensor from = random_integers({2, 3, 2, 3, 5}, 1000, Seed{1}, device());
  const Tensor to = Tensor::empty({5, 3, 2, 3, 2}, i64, device()).transposed(0, 4).transposed(1, 3);
  ops::copy(from, to);
  EXPECT_THAT(to, IsExactly(from));
}

TEST_P(EveryBackend, FillLeavesTheRestOfASlicedTensorAlone) {
  const Tensor x = Tensor::zeros({2, 4}, f32, device());
  ops::fill(x.slice(1, 1, 3), 2.5F);
  EXPECT_THAT(x, IsExactly({{2, 4}, {0, 2.5, 2.5, 0, 0, 2.5, 2.5, 0}}));
}

TEST_P(EveryBackend, FillGivesIntegersExactly) {
  for (const auto& [dtype, value] : {std::pair<DType, int64_t>{i32, INT32_MAX},
                                     {i32, -16777217},
                                     {u32, UINT32_MAX},
                                     {i64, (1LL << 53) - 1}}) {
    const Tensor x = Tensor::empty({2}, dtype, device());
    ops::fill(x, static_cast<double>(value));
    EXPECT_THAT(x.to_integers(), testing::ElementsAre(value, value));
  }
}

TEST_P(EveryBackend, AddAndScaleMatchTheHost) {
  const Tensor a = randn({5, 1000}, Seed{1}, device(), bf16);
  const Tensor b = randn({5, 1000}, Seed{2}, device(), bf16);
  EXPECT_THAT(ops::add(a, b), IsClose(Array(a) + Array(b), tolerance(bf16)));
  EXPECT_THAT(ops::scale(a, 0.3F), IsClose(0.3 * Array(a), tolerance(bf16)));
  EXPECT_THAT(ops::scale(a, scalar(-1.7F, device())), IsClose(-1.7 * Array(a), tolerance(bf16)));

  const Tensor total = Tensor::empty(a.shape(), f32, device());
  ops::add_into(a, {total});
  ops::add_into(b, {.tensor = total, .accumulate = true});
  EXPECT_THAT(total, IsClose(Array(a) + Array(b), tolerance(f32)));
}

TEST_P(EveryBackend, NormalFillDependsOnSeedAndPlaceAlone) {
  constexpr int64_t kCount = 8000;
  const auto draw = [](Device device, int64_t count, uint64_t seed, int64_t offset) {
    Tensor out = Tensor::empty({count}, f32, device);
    ops::fill_normal(out, {.seed = seed, .mean = 3, .deviation = 2, .offset = offset});
    return out;
  };
  const Tensor whole = draw(device(), kCount, 7, 0);
  EXPECT_THAT(whole, IsClose(draw(Device::interpreter(), kCount, 7, 0), tolerance(f32, 1, /*roundings=*/4)));
  EXPECT_THAT(draw(device(), 100, 7, 4321), IsExactly(whole.slice(0, 4321, 4421)));

  // Each moment is within four standard errors.
  const auto standardized = [](const Array& x) { return 0.5 * (x + Array::filled(x.shape, -3)); };
  const Array x = standardized(whole);
  const double error = 4 / std::sqrt(kCount);
  EXPECT_NEAR(inner(x, Array::filled({kCount}, 1)) / kCount, 0, error);
  EXPECT_NEAR(inner(x, x) / kCount, 1, std::sqrt(2) * error);
  EXPECT_NEAR(inner(x, standardized(draw(device(), kCount, (uint64_t{1} << 63) + 7, 0))) / kCount, 0, error);
}

Array column_sums(const Array& x) {
  return reference::at(reference::matmul(Array::filled({1, x.size(0)}, 1), x), 0);
}

TEST_P(EveryBackend, SumLeadingTakesFewManyOrNoPartials) {
  for (const Shape& shape :
       {Shape{3, 270000}, Shape{35, 17000}, Shape{700, 36}, Shape{9000, 2}, Shape{0, 36}}) {
    SCOPED_TRACE(to_string(shape));
    const Tensor partials = randn(shape, Seed{1}, device());
    const Tensor out = Tensor::empty({shape[1]}, f32, device());
    ops::sum_leading(partials, {out});
    EXPECT_THAT(out, IsClose(column_sums(partials), tolerance(f32, shape[0])));
  }
}

TEST_P(EveryBackend, SumLeadingAddsIntoAStridedMatrix) {
  const Tensor partials = randn({4, 6, 6}, Seed{1}, device());
  const Tensor out = randn({6, 6}, Seed{2}, device()).transposed();
  const Array expected = Array(out) + Array({6, 6}, column_sums(partials.reshape({4, 36})).values);
  ops::sum_leading(partials, {.tensor = out, .accumulate = true});
  EXPECT_THAT(out, IsClose(expected, tolerance(f32, 5)));
}

TEST_P(EveryBackend, SumLeadingReadsViewsByTheirStrides) {
  const Tensor x = Array({2, 3}, {1, 2, 3, 4, 5, 6}).to(device());
  const Tensor out = Tensor::empty({2}, f32, device());
  ops::sum_leading(x.transposed(), {out});
  EXPECT_THAT(out, IsExactly({{2}, {6, 15}}));
}

TEST(Elementwise, ErrorsNameTheCause) {
  EXPECT_EQ(message_of<ShapeError>([] { ops::add(blank({2, 3}), blank({3, 2})); }),
            "add: b has shape [3, 2], needs [2, 3]");
  EXPECT_EQ(message_of<DTypeError>([] { ops::scale(blank({2}, i32), 2); }),
            "scale: x is i32, needs f32, f16 or bf16");
  EXPECT_EQ(message_of<ShapeError>([] { ops::scale(blank({2}), blank({2})); }),
            "scale: factor has shape [2], needs [1]");
  EXPECT_EQ(message_of<ValueError>([] { ops::fill(blank({2}, u8), 300); }),
            "fill: value is 300, which u8 does not hold");
  EXPECT_THROW(ops::fill(blank({2}, i32), 0.5), ValueError);
  EXPECT_THROW(ops::fill(blank({2}, i64), NAN), ValueError);
  EXPECT_EQ(message_of<ValueError>([] { ops::contiguous({}); }), "contiguous: x is absent");
  EXPECT_THAT(message_of<DeviceError>([] { ops::copy(blank({2}), blank({2}).to(Device::cpu())); }),
              HasSubstr("copy: to is on cpu"));
  EXPECT_THAT(message_of<ShapeError>([] { ops::fill_normal(blank({2, 3}).transposed(), {}); }),
              HasSubstr("needs to be contiguous"));
  EXPECT_EQ(message_of<ShapeError>([] { ops::sum_leading(blank({2, 3}), {blank({2})}); }),
            "sum_leading: partials has shape [2, 3], needs [any, 2]");
}

}  // namespace
}  // namespace weft::test
