// The 8-bit floats, and `dot` on 8-bit operands.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/dsl/traced.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;

/// By the definition in OCP's 8-bit floating point specification.
double fp8_value(int code, DType dtype) {
  const int mantissa_bits = dtype == e4m3 ? 3 : 2;
  const int bias = dtype == e4m3 ? 7 : 15;
  const int exponent = (code & 0x7F) >> mantissa_bits;
  const double fraction = std::ldexp(code & ((1 << mantissa_bits) - 1), -mantissa_bits);
  const double sign = code < 0x80 ? 1 : -1;
  if (dtype == e4m3 && (code & 0x7F) == 0x7F) return NAN;
  if (dtype == e5m2 && exponent == 31) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * (exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias));
}

/// The nearest finite value, by search. A tie goes to the even code.
double nearest_fp8(double x, DType dtype) {
  if (std::isnan(x)) return x;
  int code = 0;
  for (; std::isfinite(fp8_value(code + 1, dtype)); ++code) {
    const double middle = (fp8_value(code, dtype) + fp8_value(code + 1, dtype)) / 2;
    if (std::abs(x) < middle || (std::abs(x) == middle && code % 2 == 0)) break;
  }
  return std::copysign(fp8_value(code, dtype), x);
}

void convert_elements(In x, Out y) {
  for (Scalar i : tiles(x.size(0), 512)) y.store({i}, x.load({i}, {512}));
}

Tensor converted(const Tensor& x, DType dtype) {
  Tensor y = Tensor::empty(x.shape(), dtype, x.device());
  launch(convert_elements, x, y);
  return y;
}

TEST_P(EveryBackend, EveryFp8CodeHasItsValue) {
  std::vector<uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (const DType dtype : {e4m3, e5m2}) {
    const Tensor x = Tensor::from_bytes(std::as_bytes(std::span(codes)), {256}, dtype, device());
    const Array values =
        tabulate({256}, [&](const Shape& i) { return fp8_value(static_cast<int>(i[0]), dtype); });
    EXPECT_THAT(x, IsExactly(values)) << to_string(dtype);
    for (const DType to : {f32, bf16, dtype})
      EXPECT_THAT(converted(x, to), IsExactly(values)) << to_string(dtype) << " to " << to_string(to);
  }
}

TEST_P(EveryBackend, ACastToFp8RoundsToNearestEvenAndSaturates) {
  for (const DType dtype : {e4m3, e5m2}) {
    std::vector<double> inputs{NAN, INFINITY, 1e30F, 70000, 500, 1e-30F};
    for (int code = 0; std::isfinite(fp8_value(code + 1, dtype)); ++code) {
      const auto middle = static_cast<float>((fp8_value(code, dtype) + fp8_value(code + 1, dtype)) / 2);
      inputs.insert(inputs.end(), {fp8_value(code, dtype), std::nextafter(middle, 0.0F), middle,
                                   std::nextafter(middle, INFINITY)});
    }
    for (size_t i = inputs.size(); i-- > 0;) inputs.push_back(-inputs[i]);
    const Array x{{std::ssize(inputs)}, inputs};
    const Array expected = map(x, [&](double v) { return nearest_fp8(v, dtype); });
    const Tensor on_host = x.to(device(), dtype);
    const Tensor in_kernel = converted(x.to(device()), dtype);
    EXPECT_THAT(on_host, IsExactly(expected)) << to_string(dtype);
    EXPECT_THAT(in_kernel, IsExactly(expected)) << to_string(dtype);
  }
}

TEST_P(EveryBackend, Fp8CastsGoToAndFromAllTypes) {
  probe(device(), 1, [](Probe& p) {
    const Array values{{8}, {0, 1, 2, 5, 96, 112, 64, 3}};
    const Array truth = map(values, [](double v) { return v != 0; });
    for (const DType fp8 : {e4m3, e5m2}) {
      for (const DType other : kDTypes) {
        p.expect(p.input(values, fp8).to(other), other == boolean ? truth : values);
        p.expect(p.input(values, other).to(fp8), other == boolean ? truth : values);
      }
    }
    p.expect(full({2}, -1.5, e4m3).bitcast(u8), Array::filled({2}, 0xBC));
    p.expect(p.input(values, e5m2) * 1.25, map(values, [](double v) { return v * 1.25; }));
  });
}

Array matrix_product(const Array& a, const Array& b) {
  return tabulate({a.size(0), b.size(1)}, [&](const Shape& i) {
    double total = 0;
    for (int64_t k = 0; k < a.size(1); ++k)
      total += a.values[i[0] * a.size(1) + k] * b.values[k * b.size(1) + i[1]];
    return total;
  });
}

void byte_gemm(In a, In b, Out c, int64_t block_m, int64_t block_k, const Schedule& schedule) {
  for (auto [m, n] : tiles(c.size(0), block_m, c.size(1), 64).scheduled(schedule)) {
    Tile acc = zeros({block_m, 64}, c.dtype());
    for (Scalar k : range(0, a.size(1), block_k).pipelined(3))
      acc = dot(a.load({m, k}, {block_m, block_k}), b.load({k, n}, {block_k, 64}), acc);
    c.store({m, n}, acc);
  }
}

TEST_P(EveryBackend, DotTakesOperandsOfEightBitsInEitherOrder) {
  // `orders` has "r" or "c" for a and for b: whether it lies row by row or column by column.
  const auto expect = [&](DType left, DType right, const std::string& orders, int64_t block_m,
                          int64_t block_k, const Schedule& schedule) {
    const auto place = [&](const Array& x, DType dtype, char order) {
      if (order == 'r') return x.to(device(), dtype);
      return tabulate({x.size(1), x.size(0)}, [&](const Shape& i) { return x(i[1], i[0]); })
          .to(device(), dtype)
          .transposed();
    };
    // Hopper sums FP8 products in about 14 bits, which these fit.
    const int64_t most = left == i8 ? 127 : 2;
    const Array a = whole_numbers({144, 272}, -most, most, 1);
    const Array b = whole_numbers({272, 80}, -most, most, 2);
    const Tensor c = Tensor::empty({144, 80}, left == i8 ? i32 : f32, device());
    launch(byte_gemm, place(a, left, orders[0]), place(b, right, orders[1]), c, block_m, block_k, schedule);
    EXPECT_THAT(c, IsExactly(matrix_product(a, b)))
        << to_string(left) << " " << to_string(right) << " " << orders;
  };
  expect(e4m3, e4m3, "rc", 128, 128, {.warps = 8, .persistent = true});
  expect(e5m2, e4m3, "cc", 64, 64, {});
  expect(e4m3, e5m2, "rr", 64, 32, {});
  expect(e5m2, e5m2, "rc", 32, 16, {.warps = 2});
  expect(i8, i8, "rc", 128, 128, {.warps = 8});
  expect(i8, i8, "cr", 64, 32, {});
}

TEST_P(EveryBackend, DotOfI8IsExactBeyondTheIntegersOfF32) {
  probe(device(), 4, [](Probe& p) {
    for (const Shape& s : {Shape{64, 16, 64}, Shape{2, 4, 1024}}) {
      const Array a = whole_numbers({s[0], s[2]}, -128, -120, 1);
      const Array b = whole_numbers({s[2], s[1]}, -128, -120, 2);
      const Array c = whole_numbers({s[0], s[1]}, 1 << 29, 1 << 30, 3);
      p.expect(dot(p.input(a, i8), p.input(b, i8), p.input(c, i32)), matrix_product(a, b) + c);
    }
  });
}

TEST(Tracing, DotOfI8NeedsAnIntegerAccumulatorAndAShortSum) {
  const auto refusal = [](const Shape& left, const Shape& right, DType start) {
    return message_of<TraceError>([&] {
      trace_instance(
          [&](const Views& /*views*/) { dot(zeros(left, i8), zeros(right, i8), zeros({4, 4}, start)); });
    });
  };
  EXPECT_THAT(refusal({4, 8}, {8, 4}, f32), testing::HasSubstr("needs to be an integer for i8"));
  EXPECT_THAT(refusal({4, 2048}, {2048, 4}, i32), testing::HasSubstr("K is at most 1024"));
}

}  // namespace
}  // namespace weft::test
