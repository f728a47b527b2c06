#include "weft/dsl/functions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "weft/dsl/evaluate.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;

using Binary = Tile (*)(const Operand&, const Operand&);

void apply_binary(In x, In y, Out z, Binary function) {
  for (Scalar i : tiles(x.size(0), 256)) z.store({i}, function(x.load({i}, {256}), y.load({i}, {256})));
}

Array vector_of(const std::vector<double>& values) { return {{std::ssize(values)}, values}; }

/// Special values, numbers of both signs and every magnitude, and many around 1.
std::vector<double> arguments() {
  std::vector<double> values{0, 1, 2, 3, 0.5, kInfinity, NAN, std::numeric_limits<float>::max()};
  for (int i = 0; i < 4000; ++i) {
    values.push_back(static_cast<float>(std::exp2(std::lerp(-124, 127.9, i / 4000.0))));
    values.push_back(static_cast<float>(std::exp2(std::lerp(-6, 6.5, i / 4000.0))));
  }
  for (const double value : std::vector(values)) values.push_back(-value);
  return values;
}

/// A subnormal result may be flushed to zero.
void expect_within(double ulps, Device device, Binary function,
                   const std::function<double(double, double)>& exact, const std::vector<double>& x,
                   const std::vector<double>& y) {
  const Tensor z = Tensor::empty({std::ssize(x)}, f32, device);
  launch(apply_binary, vector_of(x).to(device), vector_of(y).to(device), z, function);
  const std::vector<float> got = z.to_floats();
  for (size_t i = 0; i < x.size(); ++i) {
    const double want = exact(x[i], y[i]);
    const auto rounded = static_cast<float>(want);
    bool right = std::isnan(got[i]);
    if (!std::isnan(want)) {
      const double error = std::isnormal(rounded) ? std::ldexp(ulps, std::ilogb(want) - 23) : 0x1p-126;
      right = (got[i] == rounded || std::abs(got[i] - want) <= error) &&
              std::signbit(got[i]) == std::signbit(want);
    }
    ASSERT_TRUE(right) << "of " << x[i] << " and " << y[i] << ": got " << got[i] << ", expected " << want;
  }
}

template <Tile (*kFunction)(const Operand&)>
void expect_within(double ulps, Device device, double (*exact)(double), Location here = Location::current()) {
  const testing::ScopedTrace trace(here.file_name(), static_cast<int>(here.line()), "");
  expect_within(
      ulps, device, [](const Operand& x, const Operand& /*y*/) { return kFunction(x); },
      [&](double x, double /*y*/) { return exact(x); }, arguments(), arguments());
}

/// The bounds are those of docs/language.md.
TEST_P(EveryBackend, EachAccurateFunctionKeepsItsErrorBound) {
  expect_within<tanh>(3, device(), std::tanh);
  expect_within<erf>(3, device(), std::erf);
  expect_within<log1p>(2, device(), std::log1p);
  expect_within<expm1>(2, device(), std::expm1);
  expect_within<round>(0, device(), std::nearbyint);
  expect_within<ceil>(0, device(), std::ceil);
}

TEST_P(EveryBackend, PowKeepsItsErrorBoundAndTheSpecialCasesOfC) {
  std::vector<double> bases;
  std::vector<double> exponents;
  for (const double base : arguments()) {
    for (const double exponent :
         {0.0F, 1.0F, 2.0F, -3.0F, 0.5F, -0.3F, 17.7F, 1e3F, 0x1p30F, kInfinity, -kInfinity, NAN}) {
      bases.push_back(base);
      exponents.push_back(exponent);
    }
  }
  expect_within(5, device(), pow, [](double x, double y) { return std::pow(x, y); }, bases, exponents);
}

TEST_P(EveryBackend, RoundTiesToEvenAndFmaRoundsOnce) {
  probe(device(), 1, [](Probe& p) {
    p.expect(round(p.input(vector_of({0.5, 1.5, 2.5, -3.5}))), vector_of({0, 2, 2, -4}));
    const Tile x = p.input(vector_of({1 + 0x1p-20, 3}));
    p.expect(fma(x, 2 - x, -1), vector_of({-0x1p-40, -4}));
  });
}

void divide_by_each(In x, In divisors, Out quotients) {
  for (auto [row, i] : tiles(divisors.size(0), 1, x.size(0), 1024))
    quotients[row].store({i}, x.load({i}, {1024}) / divisors.at({row}));
}

// A GPU takes a shortcut where a thread's elements share their divisor.
TEST_P(EveryBackend, DivisionByAScalarRoundsAsTheHostDoes) {
  const std::vector<double> x = arguments();
  std::vector<double> divisors{0, kInfinity, 0x1.fffffep0, 0x1.000002p0, 0x1p-24, 0x1p24, 3};
  for (size_t i = 0; i < x.size(); i += 251) divisors.push_back(x[i]);
  const Tensor quotients = Tensor::empty({std::ssize(divisors), std::ssize(x)}, f32, device());
  launch(divide_by_each, vector_of(x).to(device()), vector_of(divisors).to(device()), quotients);
  const std::vector<float> got = quotients.to_floats();
  for (size_t i = 0; i < got.size(); ++i) {
    const auto dividend = static_cast<float>(x[i % x.size()]);
    const auto divisor = static_cast<float>(divisors[i / x.size()]);
    const float want = dividend / divisor;
    ASSERT_TRUE(std::isnan(want) ? std::isnan(got[i])
                                 : got[i] == want && std::signbit(got[i]) == std::signbit(want))
        << dividend << " / " << divisor << " gives " << got[i];
  }
}

TEST_P(EveryBackend, ASaturatingCastStopsAtTheEndsOfTheRange) {
  probe(device(), 1, [](Probe& p) {
    const Array floats = vector_of({-kInfinity, -3e9, -200.5, -0.5, 200.5, 0x1p31, kInfinity, NAN});
    const Array integers = vector_of({-0x1p40, -40000, -129, -1, 255, 40000, 0x1p31, 0x1p40});
    const Array words = vector_of({0, 200, 70000, 0xFFFFFFFF});
    for (const DType to : {u8, i8, i16, u16, i32, u32}) {
      const auto nearest = [range = ir::integer_range(to)](double v) {
        return std::isnan(v) ? 0 : std::clamp<double>(std::trunc(v), range.first, range.second);
      };
      p.expect(saturating_cast(p.input(floats), to), map(floats, nearest));
      p.expect(saturating_cast(p.input(integers, i64), to), map(integers, nearest));
      p.expect(saturating_cast(p.input(words, u32), to), map(words, nearest));
    }
    p.expect(saturating_cast(p.input(floats), i64) >> 32,
             vector_of({-0x1p31, -1, -1, 0, 0, 0, 0x1p31 - 1, 0}));
    p.expect(saturating_cast(p.input(floats), f16),
             vector_of({-65504, -65504, -200.5, -0.5, 200.5, 65504, 65504, NAN}));
  });
}

void high_halves(In a, In b, Out high) {
  for (Scalar i : tiles(a.size(0), 64)) high.store({i}, mul_high(a.load({i}, {64}), b.load({i}, {64})));
}

TEST_P(EveryBackend, MulHighIsTheUpperHalfOfTheExactProduct) {
  for (const DType dtype : {i32, u32, i64}) {
    const auto [lowest, highest] = ir::integer_range(dtype);
    const std::vector<int64_t> values{lowest, lowest + 1, lowest / 3, 0, 1, 0x12345678, highest / 7, highest};
    std::vector<int64_t> a;
    std::vector<int64_t> b;
    std::vector<int64_t> expected;
    for (const int64_t x : values) {
      for (const int64_t y : values) {
        a.push_back(x);
        b.push_back(y);
        expected.push_back(static_cast<int64_t>(__int128_t{x} * y >> 8 * size_of(dtype)));
      }
    }
    const Tensor high = Tensor::empty({64}, dtype, device());
    launch(high_halves, Tensor::from_integers(a, {64}, dtype, device()),
           Tensor::from_integers(b, {64}, dtype, device()), high);
    EXPECT_EQ(high.to_integers(), expected) << to_string(dtype);
  }
}

void doubled_and_transposed(In x, Out y) {
  for (auto [m, n] : tiles(x.size(0), 32, x.size(1), 32))
    y.store({n, m}, (x.load({m, n}, {32, 32}) * 2).to(x.dtype()).transposed());
}

TEST_P(EveryBackend, SixteenBitIntegersWidenAndWrap) {
  for (const DType dtype : {i16, u16}) {
    const auto [lowest, highest] = ir::integer_range(dtype);
    const Array x = whole_numbers({40, 48}, lowest, highest, 1);
    const Tensor y = Tensor::empty({48, 40}, dtype, device());
    launch(doubled_and_transposed, x.to(device(), dtype), y);
    EXPECT_THAT(y, IsExactly(tabulate(y.shape(), [&](const Shape& i) -> double {
                  const auto twice = static_cast<int>(2 * x(i[1], i[0]));
                  return dtype == i16 ? static_cast<int16_t>(twice) : static_cast<uint16_t>(twice);
                })));
  }
}

}  // namespace
}  // namespace weft::test
