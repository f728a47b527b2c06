#include <cmath>

#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/rope/rope.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

/// Large enough to show if it is left out.
constexpr float kEpsilon = 0.1F;

/// The gradient of Σ dy·f(x), where `f` keeps the parts of the first dimension apart and is told which it
/// has.
Array gradient_by_rows(const std::function<Array(const Array&, int64_t)>& f, const Array& x,
                       const Array& dy) {
  std::vector<Array> parts;
  for (int64_t t = 0; t < x.size(0); ++t) {
    const Array dy_row = reference::at(dy, t);
    parts.push_back(
        numeric_gradient([&](const Array& row) { return inner(f(row, t), dy_row); }, reference::at(x, t)));
  }
  return reference::joined(parts, x.shape);
}

struct NormCase {
  DType dtype;
  int64_t tokens;
  int64_t width;
  bool residual;
};

TEST_P(EveryBackend, RmsNormAndItsGradientsMatchTheHost) {
  for (const auto [dtype, tokens, width, has_residual] :
       {NormCase{bf16, 7, 1024, true}, NormCase{f32, 37, 131, false}, NormCase{f16, 3, 2056, true}}) {
    SCOPED_TRACE(describe(dtype, {tokens, width}));
    const auto random = [&, shape = Shape{tokens, width}, type = dtype](uint32_t seed) {
      return randn(shape, Seed{seed}, device(), type);
    };
    const Tensor x = random(1);
    const Tensor residual = has_residual ? random(2) : Tensor();
    const Tensor weight = randn({width}, Seed{3}, device(), dtype);
    const auto [out, sum] = ops::rms_norm(x, weight, kEpsilon, residual);
    EXPECT_THAT(sum, IsClose(has_residual ? Array(x) + Array(residual) : Array(x), tolerance(dtype)));
    EXPECT_THAT(out, IsClose(reference::rms_norm(sum, weight, kEpsilon), tolerance(dtype, width)));

    const Tensor dout = random(4);
    const Tensor dsum = has_residual ? random(5) : Tensor();
    const Tensor dweight = Tensor::empty({width}, f32, device());
    const Tensor dx = ops::rms_norm_backward(dout, sum, weight, kEpsilon, {dweight}, dsum);
    const Array gain(weight);
    const Array expected = gradient_by_rows(
        [&](const Array& row, int64_t) { return reference::rms_norm(row, gain, kEpsilon); }, sum, dout);
    EXPECT_THAT(dx, IsClose(has_residual ? expected + Array(dsum) : expected, tolerance(dtype, width)));
    const auto loss = [input = Array(sum), dy = Array(dout)](const Array& w) {
      return inner(reference::rms_norm(input, w, kEpsilon), dy);
    };
    EXPECT_THAT(dweight, IsClose(numeric_gradient(loss, gain), tolerance(f32, width)));
  }
}

TEST_P(EveryBackend, RmsNormWeightGradientCountsEachOfManyTokensOnce) {
  // More tiles than shares on every device. Rows of ones norm to one constant.
  constexpr int64_t kTokens = 1201;
  const Tensor ones = Array::filled({kTokens, 1024}, 1).to(device(), bf16);
  const Tensor dweight = Array::filled({1024}, 5).to(device());
  ops::rms_norm_backward(ones, ones, ones.select(0, 0), kEpsilon, {.tensor = dweight, .accumulate = true},
                         ones);
  EXPECT_THAT(dweight,
              IsClose(Array::filled({1024}, 5 + kTokens / std::sqrt(1 + kEpsilon)), tolerance(f32, kTokens)));
}

/// Turns one token's heads [heads, d].
Array turned(const Array& x, double position) {
  const int64_t half = x.size(1) / 2;
  const std::vector<float> frequencies = ops::rope_frequencies(2 * half, 1e4);
  Array out = x;
  for (int64_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * frequencies[i];
    for (int64_t h = 0; h < x.size(0); ++h) {
      out(h, i) = x(h, i) * std::cos(angle) - x(h, i + half) * std::sin(angle);
      out(h, i + half) = x(h, i + half) * std::cos(angle) + x(h, i) * std::sin(angle);
    }
  }
  return out;
}

Array by_rows(const std::function<Array(const Array&, int64_t)>& f, const Array& x) {
  std::vector<Array> parts;
  for (int64_t t = 0; t < x.size(0); ++t) parts.push_back(f(reference::at(x, t), t));
  return reference::joined(parts, x.shape);
}

/// Activations and their gradient as slices of fused projections, with one other head on each side.
struct RopeCase {
  DType dtype;
  Shape shape;
  Tensor x, dout, fused_dx, dx;
  ops::Rotation rotation;

  RopeCase(DType dtype, const Shape& shape, Device device)
      : dtype(dtype),
        shape(shape),
        x(randn({shape[0], shape[1] + 2, shape[2]}, Seed{1}, device, dtype).slice(1, 1, shape[1] + 1)),
        dout(randn(shape, Seed{2}, device, dtype)),
        fused_dx(Tensor::zeros({shape[0], shape[1] + 2, shape[2]}, dtype, device)),
        dx(fused_dx.slice(1, 1, shape[1] + 1)),
        rotation{ops::rope_table(ops::rope_frequencies(shape[2], 1e4), 50, device),
                 random_integers({shape[0]}, 50, Seed{3}, device)} {}

  void expect_dx(const Array& expected) const {
    EXPECT_THAT(dx, IsClose(expected, tolerance(dtype, shape[2])));
    for (const int64_t head : {int64_t{0}, shape[1] + 1}) {
      EXPECT_THAT(fused_dx.select(1, head), IsExactly(Array::filled({shape[0], shape[2]})));
    }
  }
};

TEST_P(EveryBackend, RopeAndItsGradientMatchTheHost) {
  for (const RopeCase& c : {RopeCase(bf16, {11, 4, 64}, device()), RopeCase(f32, {5, 3, 10}, device())}) {
    SCOPED_TRACE(describe(c.dtype, c.shape));
    const auto rope = [positions = Array(c.rotation.positions)](const Array& x, int64_t t) {
      return turned(x, positions(t));
    };
    EXPECT_THAT(ops::rope(c.x, c.rotation), IsClose(by_rows(rope, c.x), tolerance(c.dtype)));
    ops::rope_backward(c.dout, c.rotation, c.dx);
    c.expect_dx(gradient_by_rows(rope, c.x, c.dout));
  }
}

TEST_P(EveryBackend, NormRopeAndItsGradientsMatchTheHost) {
  for (const RopeCase& c : {RopeCase(bf16, {5, 16, 64}, device()), RopeCase(f32, {70, 3, 10}, device())}) {
    SCOPED_TRACE(describe(c.dtype, c.shape));
    const Tensor weight = randn({c.shape[2]}, Seed{4}, device(), c.dtype);
    const auto with_weight = [positions = Array(c.rotation.positions)](const Array& w) {
      return [=](const Array& x, int64_t t) {
        return turned(reference::rms_norm(x, w, kEpsilon), positions(t));
      };
    };
    EXPECT_THAT(ops::norm_rope(c.x, weight, kEpsilon, c.rotation),
                IsClose(by_rows(with_weight(weight), c.x), tolerance(c.dtype, c.shape[2])));

    const Tensor dweight = Tensor::empty(weight.shape(), f32, device());
    ops::norm_rope_backward(c.dout, c.x, weight, kEpsilon, c.rotation, c.dx, {dweight});
    c.expect_dx(gradient_by_rows(with_weight(weight), c.x, c.dout));
    const auto loss = [&, x = Array(c.x), dy = Array(c.dout)](const Array& w) {
      return inner(by_rows(with_weight(w), x), dy);
    };
    EXPECT_THAT(dweight, IsClose(numeric_gradient(loss, weight), tolerance(f32, c.shape[0] * c.shape[1])));
  }
}

TEST_P(EveryBackend, NormRopeBackwardGivesManyTokensWhatItGivesFew) {
  // More tiles than shares on every device, against parts so short that no share has a second tile.
  constexpr int64_t kTokens = 900;
  constexpr int64_t kPart = 60;
  const RopeCase c(bf16, {kTokens, 16, 64}, device());
  const Tensor weight = randn({64}, Seed{4}, device(), bf16);
  const Tensor dx = Tensor::empty(c.shape, bf16, device());
  const Tensor by_parts = Tensor::zeros({64}, f32, device());
  for (int64_t first = 0; first < kTokens; first += kPart) {
    const auto part = [&](const Tensor& x) { return x.slice(0, first, first + kPart); };
    ops::norm_rope_backward(part(c.dout), part(c.x), weight, kEpsilon,
                            {c.rotation.table, part(c.rotation.positions)}, part(dx),
                            {.tensor = by_parts, .accumulate = true});
  }
  const Tensor dweight = Tensor::empty({64}, f32, device());
  ops::norm_rope_backward(c.dout, c.x, weight, kEpsilon, c.rotation, c.dx, {dweight});
  EXPECT_THAT(c.dx, IsExactly(dx));
  EXPECT_THAT(dweight, IsClose(by_parts, tolerance(f32, kTokens * 16)));
}

TEST_P(EveryBackend, RopeMarksAPositionOutsideItsTable) {
  const RopeCase c(f32, {2, 3, 10}, device());
  const Tensor out = ops::rope(c.x, {c.rotation.table, integers({0, 50}, device())});
  EXPECT_THAT(out.select(0, 0), IsExactly(c.x.select(0, 0)));
  EXPECT_THAT(out.select(0, 1), IsExactly(Array::filled({3, 10}, NAN)));
}

TEST_P(EveryBackend, NormsOfNoTokensHaveZeroWeightGradients) {
  const Tensor x = Tensor::empty({0, 131}, f32, device());
  const Tensor weight = randn({131}, Seed{1}, device());
  const Tensor dweight = Tensor::empty({131}, f32, device());
  EXPECT_EQ(ops::rms_norm(x, weight, kEpsilon).out.shape(), x.shape());
  EXPECT_EQ(ops::rms_norm_backward(x, x, weight, kEpsilon, {dweight}).shape(), x.shape());
  EXPECT_THAT(dweight, IsExactly(Array::filled({131})));

  const RopeCase c(f32, {0, 3, 10}, device());
  const Tensor gain = weight.slice(0, 0, 10);
  const Tensor dgain = Tensor::empty({10}, f32, device());
  EXPECT_EQ(ops::norm_rope(c.x, gain, kEpsilon, c.rotation).shape(), c.shape);
  ops::norm_rope_backward(c.dout, c.x, gain, kEpsilon, c.rotation, c.dx, {dgain});
  EXPECT_THAT(dgain, IsExactly(Array::filled({10})));
}

TEST(Rope, FrequenciesFollowTheta) {
  EXPECT_NEAR(ops::rope_frequencies(16, 1e6)[1], 0.17783, 1e-5);
  EXPECT_NEAR(ops::rope_frequencies(16, 1e4)[1], 0.31623, 1e-5);
}

TEST(NormAndRope, ErrorsNameTheCause) {
  const Tensor x = blank({2, 4});
  EXPECT_EQ(message_of<ShapeError>([&] { ops::rms_norm(x, blank({3}), 1); }),
            "rms_norm: weight has shape [3], needs [4]");
  EXPECT_EQ(message_of<DTypeError>([&] { ops::rms_norm(x, blank({4}), 1, blank({2, 4}, f16)); }),
            "rms_norm: residual is f16, needs f32");
  EXPECT_EQ(message_of<ValueError>([&] { ops::rms_norm(x, blank({4}), 0); }),
            "rms_norm: epsilon is 0, needs to be positive");
  const ops::Rotation rotation{blank({9, 2, 2}), blank({2}, i32)};
  EXPECT_THAT(message_of<ShapeError>([&] { ops::rope(blank({2, 1, 5}), rotation); }),
              HasSubstr("needs an even head size"));
  EXPECT_EQ(message_of<ShapeError>([&] { ops::rope(blank({2, 1, 6}), rotation); }),
            "rope: table has shape [9, 2, 2], needs [any, 2, 3]");
  EXPECT_THAT(message_of<ValueError>([] { ops::rope_frequencies(7, 1e4); }), HasSubstr("head_size is 7"));
}

}  // namespace
}  // namespace weft::test
