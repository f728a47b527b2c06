#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kUlp = 0x1p-23;

Array line(std::vector<double> values) { return {{std::ssize(values)}, values}; }

Array spaced(double first, double last, int64_t count = 256) {
  return tabulate({count}, [&](const Shape& i) {
    return static_cast<float>(first + (last - first) * i[0] / (count - 1));
  });
}

/// `function` takes tiles and plain numbers alike.
template <class T, class Function>
void expect_like_host(Probe& p, const Array& a, const Array& b, const Tile& x, const Tile& y,
                      Function function, Location location = Location::current()) {
  const auto on_host = [&](double i, double j) {
    return static_cast<double>(function(static_cast<T>(i), static_cast<T>(j)));
  };
  p.expect(function(x, y), zip(a, b, on_host), 0, location);
}

template <class T>
void expect_comparisons(Probe& p, const Array& a, const Array& b, const Tile& x, const Tile& y) {
  expect_like_host<T>(p, a, b, x, y, std::equal_to<>());
  expect_like_host<T>(p, a, b, x, y, std::not_equal_to<>());
  expect_like_host<T>(p, a, b, x, y, std::less<>());
  expect_like_host<T>(p, a, b, x, y, std::less_equal<>());
  expect_like_host<T>(p, a, b, x, y, std::greater<>());
  expect_like_host<T>(p, a, b, x, y, std::greater_equal<>());
}

template <class T>
void expect_integer_arithmetic(Probe& p, DType dtype, int64_t low, int64_t high) {
  const Array a = whole_numbers({4, 32}, low, high, 1);
  Array b = map(whole_numbers({4, 32}, std::is_signed_v<T> ? -999 : 0, 999, 2),
                [](double v) { return v == 0 ? 1 : v; });
  b.values[5] = a.values[5];
  b.values[6] = 1;
  const Tile x = p.input(a, dtype);
  const Tile y = p.input(b, dtype);
  const auto expect = [&](auto function, Location location = Location::current()) {
    expect_like_host<T>(p, a, b, x, y, function, location);
  };
  expect([](auto i, auto j) { return i + j; });
  expect([](auto i, auto j) { return i - j; });
  expect([](auto i, auto j) { return i * (j & 511); });
  expect([](auto i, auto j) { return i / j; });
  expect([](auto i, auto j) { return i % j; });
  expect([](auto i, auto j) { return i / 8 + j % 16 + i / 7; });
  expect([](auto i, auto j) { return (i & j) ^ (~i | -j); });
  expect([](auto i, auto j) { return i >> (j & 31); });
  expect([](auto i, auto j) { return i << (j & 7); });
  expect_comparisons<T>(p, a, b, x, y);
  p.expect(minimum(x, y), zip(a, b, [](double i, double j) { return std::min(i, j); }));
  p.expect(maximum(x, y), zip(a, b, [](double i, double j) { return std::max(i, j); }));
  p.expect(abs(x), map(a, [](double i) { return std::abs(i); }));
}

TEST_P(EveryBackend, IntegerArithmeticIsThatOfCxx) {
  probe(device(), 4, [](Probe& p) {
    expect_integer_arithmetic<int32_t>(p, i32, -(1 << 20), 1 << 20);
    expect_integer_arithmetic<uint32_t>(p, u32, 0, 0xFFFFFFFF);
    expect_integer_arithmetic<int64_t>(p, i64, -(int64_t{1} << 42), int64_t{1} << 42);
  });
}

TEST_P(EveryBackend, IntegersWrapAndNeverTrap) {
  probe(device(), 1, [](Probe& p) {
    const Tile x = p.input(line({0x7FFFFFFF, -0x1p31, 7, -7}), i32);
    const Tile y = p.input(line({0, -1, 2, 2}), i32);
    p.expect(x + 1, line({-0x1p31, 1 - 0x1p31, 8, -6}));
    p.expect(x + 1 > x, line({0, 1, 1, 1}));
    p.expect(x * 2, line({-2, 0, 14, -14}));
    p.expect(where(y > 0, x / y, 0), line({0, 0, 3, -3}));
    p.expect(where(y > 0, x % y, 0), line({0, 0, 1, -1}));
    p.expect(ceil_div(iota(4) + y * 0 + 7, 4), line({2, 2, 3, 3}));
  });
}

TEST_P(EveryBackend, FloatArithmeticRoundsAsTheHostDoes) {
  probe(device(), 2, [](Probe& p) {
    const Array a = line(
        {1.5, -2.25, 0.1F, 1e30F, kNan, 3, kNan, kInfinity, -kInfinity, 0, 7, 7, -0.5, 1e-20F, 2.5, -3.5});
    const Array b = line({0.3F, 4, 0.7F, 1e30F, 1, kNan, kNan, kInfinity, 2, 5, 7, 0, 3, 1e10F, -1, 9});
    const Tile x = p.input(a);
    const Tile y = p.input(b);
    expect_like_host<float>(p, a, b, x, y, std::plus<>());
    expect_like_host<float>(p, a, b, x, y, std::minus<>());
    expect_like_host<float>(p, a, b, x, y, std::multiplies<>());
    expect_like_host<float>(p, a, b, x, y, std::divides<>());
    expect_comparisons<float>(p, a, b, x, y);
    p.expect(minimum(x, y), zip(a, b, [](double i, double j) { return std::fmin(i, j); }));
    p.expect(maximum(x, y), zip(a, b, [](double i, double j) { return std::fmax(i, j); }));
    p.expect(clamp(x, -1, 2), map(a, [](double i) { return std::fmin(std::fmax(i, -1), 2); }));
    p.expect(-abs(x), map(a, [](double i) { return -std::abs(i); }));
    p.expect(floor(x), map(a, [](double i) { return std::floor(i); }));
    p.expect(sqrt(x), map(a, [](double i) { return std::sqrt(static_cast<float>(i)); }));
    p.expect(is_nan(x), map(a, [](double i) { return std::isnan(i); }));
    p.expect(is_finite(x), map(a, [](double i) { return std::isfinite(i); }));
  });
}

TEST_P(EveryBackend, FastFunctionsAreGoodToAFewUnitsInTheLastPlace) {
  probe(device(), 4, [](Probe& p) {
    const auto expect = [&](Tile (*function)(const Operand&), const Array& x, double (*exact)(double),
                            double ulps, Location location = Location::current()) {
      // As a ratio, so that small results count as much as large ones.
      const Array rounded = map(x, [&](double v) { return static_cast<float>(exact(v)); });
      p.expect(function(p.input(x)) / p.input(rounded), Array::filled(x.shape, 1), ulps * kUlp / 2, location);
    };
    const Array magnitudes =
        map(spaced(-120, 120), [](double v) { return static_cast<float>(std::exp2(v)); });
    expect(exp2, spaced(-125.9, 127.9), std::exp2, 4);
    expect(exp2, spaced(-1, 1), std::exp2, 4);
    expect(exp, spaced(-4, 4), std::exp, 8);
    expect(log2, magnitudes, std::log2, 4);
    expect(log, spaced(2, 1000), std::log, 5);
    expect(rsqrt, magnitudes, [](double v) { return 1 / std::sqrt(v); }, 4);
    expect(reciprocal, magnitudes, [](double v) { return 1 / v; }, 4);
    expect(sigmoid, spaced(-4, 20), [](double v) { return 1 / (1 + std::exp(-v)); }, 10);

    const Array near_one = spaced(0.5, 2);
    p.expect(log2(p.input(near_one)), map(near_one, [](double v) { return std::log2(v); }), 4 * kUlp);
    for (const Array& angles : {spaced(-3.2, 3.2), spaced(-100, 100)}) {
      const Tile x = p.input(angles);
      // A GPU's error is absolute, and grows with the angle.
      const double error = 2 * kUlp * angles.values.back();
      p.expect(sin(x), map(angles, [](double v) { return std::sin(v); }), error);
      p.expect(cos(x), map(angles, [](double v) { return std::cos(v); }), error);
    }

    p.expect(exp2(p.input(line({-kInfinity, -200, 0, 10, 128, 1e9, kInfinity, kNan}))),
             line({0, 0, 1, 1024, kInfinity, kInfinity, kInfinity, kNan}));
    p.expect(log2(p.input(line({0, -0.0, -1, 1, 8, -kInfinity, kInfinity, kNan}))),
             line({-kInfinity, -kInfinity, kNan, 0, 3, kNan, kInfinity, kNan}), kUlp);
    p.expect(sigmoid(p.input(line({-kInfinity, -1000, 1000, kInfinity}))), line({0, 0, 1, 1}));
    p.expect(sin(p.input(line({0, kInfinity, -kInfinity, kNan}))), line({0, kNan, kNan, kNan}));
  });
}

TEST_P(EveryBackend, CastsGoBetweenAllTypes) {
  probe(device(), 1, [](Probe& p) {
    const Array values = line({0, 1, 2, 5, 100, 127, 64, 3});
    const Array truth = map(values, [](double v) { return v != 0; });
    for (const DType from : kDTypes) {
      // These values need more bits than FP8 has; fp8_test.cc casts those types.
      if (is_fp8(from)) continue;
      const Tile x = p.input(values, from);
      for (const DType to : kDTypes) {
        if (is_fp8(to)) continue;
        p.expect(x.to(to), from == boolean || to == boolean ? truth : values);
      }
    }
  });
}

TEST_P(EveryBackend, CastsRoundWrapAndKeepBits) {
  probe(device(), 1, [](Probe& p) {
    const Tile ties = p.input(line({257, 259, 2049, 2051, -1e5, 0x1p-24, kNan, kInfinity}));
    p.expect(ties.to(bf16), line({256, 260, 2048, 2048, -99840, 0x1p-24, kNan, kInfinity}));
    p.expect(ties.to(f16), line({257, 259, 2048, 2052, -kInfinity, 0x1p-24, kNan, kInfinity}));
    p.expect(ties.to(f16).to(bf16).slice(0, 0, 4), line({256, 260, 2048, 2048}));

    const Tile fractions = p.input(line({-2.75, -0.5, 0.999, 3e9}));
    p.expect(fractions.to(i64), line({-2, 0, 0, 3e9}));
    p.expect(abs(fractions).to(u32), line({2, 0, 0, 3e9}));
    p.expect(fractions.slice(0, 0, 2).to(i8), line({-2, 0}));
    p.expect(fractions.to(boolean), line({1, 1, 1, 1}));

    const Tile wide = p.input(line({-1, 256, 0x1p32 + 200, 0x1p31}), i64);
    p.expect(wide.to(u8), line({255, 0, 200, 0}));
    p.expect(wide.to(i8), line({-1, 0, -56, 0}));
    p.expect(wide.to(i8).to(u32), line({0x1p32 - 1, 0, 0x1p32 - 56, 0}));
    p.expect(wide.to(i32), line({-1, 256, 200, -0x1p31}));
    p.expect(wide.to(u32).to(f32), line({0x1p32, 256, 200, 0x1p31}));
    p.expect(wide.to(boolean), line({1, 1, 1, 1}));
    p.expect(wide.to(u8).bitcast(i8), line({-1, 0, -56, 0}));

    const Tile floats = p.input(line({1, -2}));
    p.expect(floats.bitcast(u32), line({0x3F800000, 0xC0000000}));
    p.expect((floats.bitcast(i32) + (1 << 23)).bitcast(f32), line({2, -4}));
    p.expect(floats.to(bf16).bitcast(f16), line({1.875, -2}));

    const Tile words = p.input(line({0xC0003C00, 0x3F804200}), u32);
    p.expect(unpack(words, f16), line({1, -2, 3, 1.875}));
    p.expect(unpack(words.bitcast(i32), bf16), line({0x1p-7, -2, 32, 1}));
  });
}

TEST_P(EveryBackend, ArithmeticOnHalvesRoundsOnceForEachCast) {
  const auto rounded = [](double x) { return from_half_bits(to_half_bits(static_cast<float>(x), f16), f16); };
  probe(device(), 4, [&](Probe& p) {
    // With many elements for each thread, and with one. The second scale's products are subnormal.
    for (const auto& [rows, scale] : {std::pair{64, 0x1p-6}, std::pair{2, 0x1p-22}}) {
      const Array a =
          map(whole_numbers({rows, 16}, -2048, 2048, 1), [&, s = scale](double x) { return x * s; });
      const Array b = map(whole_numbers({16}, -2048, 2048, 2), [](double x) { return x / 512; });
      const Tile x = p.input(a, f16);
      const Tile y = p.input(b, f16);
      const auto expected = [&](const auto& operation) {
        return tabulate(a.shape, [&](const Shape& i) { return rounded(operation(a(i[0], i[1]), b(i[1]))); });
      };
      p.expect((x - y).to(f16), expected(std::minus()));
      p.expect((x * y).to(f16), expected(std::multiplies()));
      p.expect(((x * y).to(f16) + x).to(f16),
               expected([&](double u, double v) { return rounded(u * v) + u; }));
    }
  });
}

TEST_P(EveryBackend, OperandsWidenAndBroadcast) {
  probe(device(), 4, [](Probe& p) {
    const Tile bytes = p.input(line({200, 100}), u8);
    EXPECT_EQ((bytes + bytes).dtype(), i32);
    p.expect(bytes + bytes, line({400, 200}));
    p.expect(bytes * 0.5, line({100, 50}));
    p.expect(bytes.to(bf16) + 0.25, line({200.25, 100.25}));
    p.expect(bytes + (int64_t{1} << 40), line({0x1p40 + 200, 0x1p40 + 100}));

    const Tile a = p.input(line({0, 0, 1, 1}), boolean);
    const Tile b = p.input(line({0, 1, 0, 1}), boolean);
    p.expect(a & b, line({0, 0, 0, 1}));
    p.expect(a | !b, line({1, 0, 1, 1}));
    p.expect(a ^ ~b, line({1, 0, 0, 1}));
    p.expect(a + b, line({0, 1, 1, 2}));
    p.expect(where(a, b.to(f16), full({}, 3, f16)), line({3, 3, 0, 1}));

    for (const Shape& s : {Shape{2, 4, 2}, Shape{4, 16, 32}, Shape{1, 128, 8}}) {
      const Array planes = whole_numbers({s[0], 1, s[2]}, -99, 99, 1);
      const Array column = whole_numbers({s[1], 1}, -99, 99, 2);
      const Array row = whole_numbers({s[2]}, -99, 99, 3);
      const Tile sum = p.input(planes) * p.input(column, i32) + p.input(row) - p.input(Array({}, {5}));
      p.expect(sum, tabulate(s, [&](const Shape& i) {
                 return planes(i[0], 0, i[2]) * column(i[1], 0) + row(i[2]) - 5;
               }));
    }
  });
}

TEST_P(EveryBackend, RandomBitsArePhilox) {
  // Philox4x32-10 as its paper defines it, checked below against its authors' known answer.
  const auto philox = [](uint64_t seed, uint64_t counter) {
    std::array<uint32_t, 4> x{static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0};
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t first = uint64_t{0xD2511F53} * x[0];
      const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
      x = {static_cast<uint32_t>(second >> 32 ^ x[1] ^ (seed + round * 0x9E3779B9)),
           static_cast<uint32_t>(second),
           static_cast<uint32_t>(first >> 32 ^ x[3] ^ ((seed >> 32) + round * 0xBB67AE85)),
           static_cast<uint32_t>(first)};
    }
    return x;
  };
  ASSERT_THAT(philox(0, 0), testing::ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));

  probe(device(), 4, [&](Probe& p) {
    const Array seeds({2, 1}, {0, 0x1234567890ABC});
    const Array counters = line({0, 1, 2, 0xFFFFFFFF, 0x1p32, 0x1p50 + 3, 77, 78});
    const std::array<Tile, 4> bits = random_bits(p.input(seeds, i64), p.input(counters, i64));
    for (size_t word = 0; word < 4; ++word) {
      p.expect(bits[word], tabulate({2, 8}, [&](const Shape& i) {
                 return philox(static_cast<uint64_t>(seeds(i[0], 0)),
                               static_cast<uint64_t>(counters(i[1])))[word];
               }));
    }
  });
}

void draw(Scalar seed, Out uniform, Out normal) {
  for (Scalar i : tiles(uniform.size(0), 256)) {
    uniform.store({i}, random_uniform(seed, i + iota(256)));
    normal.store({i}, random_normal(seed, i + iota(256)));
  }
}

TEST_P(EveryBackend, RandomNumbersHaveTheirDistributions) {
  constexpr int64_t kCount = 10000;
  const Tensor uniform = Tensor::empty({kCount}, f32, device());
  const Tensor normal = Tensor::empty({kCount}, f32, device());
  launch(draw, 42, uniform, normal);
  const auto moment = [](const Array& x, int power) {
    return inner(map(x, [&](double v) { return std::pow(v, power); }), Array::filled(x.shape, 1.0 / kCount));
  };
  // Each margin is four standard errors.
  EXPECT_THAT(uniform.to_floats(), testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(1))));
  EXPECT_NEAR(moment(uniform, 1), 0.5, 0.012);
  EXPECT_NEAR(moment(uniform, 2), 1.0 / 3, 0.012);
  EXPECT_NEAR(moment(normal, 1), 0, 0.04);
  EXPECT_NEAR(moment(normal, 2), 1, 0.057);
  EXPECT_NEAR(moment(normal, 4), 3, 0.4);
}

}  // namespace
}  // namespace weft::test
