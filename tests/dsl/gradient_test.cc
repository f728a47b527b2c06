#include "weft/dsl/gradient.h"

#include <cmath>

#include "weft/dsl/error.h"
#include "weft/dsl/functions.h"
#include "weft/jit/launch.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::HasSubstr;

using HostFunction = std::function<Array(const Array&, const Array&)>;

Array normal_values(const Shape& shape, uint32_t seed) {
  return randn(shape, Seed{seed}, Device::interpreter());
}

/// Compares both gradients of `function` with the central differences of `host`, which are taken in double.
template <class Function>
void expect_gradients(Probe& p, const Array& a, const Array& b, Function function, const HostFunction& host,
                      Location location = Location::current()) {
  const Array dy = normal_values(host(a, b).shape, 3);
  const auto [da, db] = vjp(function, p.input(dy), p.input(a), p.input(b));
  const double error = tolerance(f32, 32, /*roundings=*/8);
  p.expect(da, numeric_gradient([&](const Array& at) { return inner(host(at, b), dy); }, a), error, location);
  p.expect(db, numeric_gradient([&](const Array& at) { return inner(host(a, at), dy); }, b), error, location);
}

TEST_P(EveryBackend, ElementwiseGradientsMatchFiniteDifferences) {
  const Array a = normal_values({4, 8}, 1);
  const Array positive =
      map(normal_values({4, 8}, 2), [](double x) { return static_cast<float>(0.5 + x * x); });
  probe(device(), 4, [&](Probe& p) {
    using std::cos, std::exp, std::exp2, std::floor, std::log, std::log2, std::sin, std::sqrt;
    // `function` takes tiles and plain numbers alike.
    const auto expect = [&](auto function, Location location = Location::current()) {
      const auto host = [&](const Array& x, const Array& y) { return zip(x, y, function); };
      expect_gradients(p, a, positive, function, host, location);
    };
    expect([](const auto& x, const auto& y) { return -x * y + x / y - y; });
    expect([](const auto& x, const auto& y) { return exp(x) * log(y) + exp2(x) * log2(y); });
    expect([](const auto& x, const auto& y) { return sin(x) * sqrt(y) + cos(x * y); });
    expect([](const auto& x, const auto& y) { return floor(y) * x * x; });
    using std::erf, std::expm1, std::fma, std::log1p, std::pow, std::round, std::tanh;
    expect([](const auto& x, const auto& y) { return tanh(x) * log1p(y) + erf(x) * expm1(-y); });
    expect([](const auto& x, const auto& y) { return pow(y, x) + fma(x, y, x) * round(y); });
    const auto expect_as = [&](Tile (*function)(const Tile&, const Tile&), double (*host)(double, double),
                               Location location = Location::current()) {
      expect_gradients(
          p, a, positive, function, [&](const Array& x, const Array& y) { return zip(x, y, host); },
          location);
    };
    expect_as([](const Tile& x, const Tile& y) { return sigmoid(x) * rsqrt(y) + abs(x) * reciprocal(y); },
              [](double x, double y) { return 1 / (1 + std::exp(-x)) / std::sqrt(y) + std::abs(x) / y; });
    expect_as([](const Tile& x, const Tile& y) { return where(x > 0, minimum(x, y), maximum(x, -y) * y); },
              [](double x, double y) { return x > 0 ? std::min(x, y) : std::max(x, -y) * y; });
  });
}

TEST_P(EveryBackend, GradientsOfBroadcastsAndReductionsMatchFiniteDifferences) {
  const Array a = normal_values({4, 8}, 1);
  const auto by_row = [](const Array& x, int64_t row, double start, double (*combine)(double, double)) {
    for (int64_t j = 0; j < x.size(1); ++j) start = combine(start, x(row, j));
    return start;
  };
  probe(device(), 4, [&](Probe& p) {
    expect_gradients(
        p, a, normal_values({8}, 2),
        [](const Tile& x, const Tile& weight) { return x * rsqrt(sum(x * x, 1) / 8) * weight; },
        [&](const Array& x, const Array& weight) {
          return tabulate(x.shape, [&](const Shape& i) {
            const double squares = by_row(x, i[0], 0, [](double sum, double v) { return sum + v * v; });
            return at(x, i) / std::sqrt(squares / 8) * weight(i[1]);
          });
        });
    expect_gradients(
        p, a, normal_values({1}, 2),
        [](const Tile& x, const Tile& scale) { return (max(x, 1) - 2 * min(x, 1)) * sum(scale); },
        [&](const Array& x, const Array& scale) {
          return tabulate({4, 1}, [&](const Shape& i) {
            return (by_row(x, i[0], -kInfinity, std::fmax) - 2 * by_row(x, i[0], kInfinity, std::fmin)) *
                   scale(0);
          });
        });
  });
}

TEST_P(EveryBackend, GradientsOfRearrangementsMatchFiniteDifferences) {
  probe(device(), 4, [&](Probe& p) {
    expect_gradients(
        p, normal_values({2, 4, 8}, 1), normal_values({8, 2, 2}, 2),
        [](const Tile& x, const Tile& y) {
          const auto [even, odd] = split(x.permuted({2, 0, 1}));
          return concat(even * y, odd, 0).slice(0, 4, 4) + join(even, odd * y).slice(0, 4, 4).slice(2, 2, 2);
        },
        [](const Array& x, const Array& y) {
          return tabulate({4, 2, 2}, [&](const Shape& i) {
            const int64_t row = 4 + i[0];
            return x(i[1], 2 * i[2], row) * y(row, i[1], i[2]) +
                   x(i[1], 2 + i[2], row) * (i[2] == 1 ? y(row, i[1], 1) : 1);
          });
        });
  });
}

TEST_P(EveryBackend, GradientsAtTiesAndExtremesAreAsDocumented) {
  probe(device(), 4, [&](Probe& p) {
    const Tile x = p.input({{4}, {-200, 0, 2, 2}}, bf16);
    const auto slope = [&](const auto& function) { return vjp(function, 1, x)[0]; };
    p.expect(slope([](const Tile& t) { return sigmoid(100 * t); }), {{4}, {0, 25, 0, 0}}, tolerance(f32));
    p.expect(slope([](const Tile& t) { return clamp(t, 0, 1) + 2 * maximum(0, t); }), {{4}, {0, 1, 2, 2}});
    p.expect(slope([](const Tile& t) { return abs(t).to(f16); }), {{4}, {-1, 0, 1, 1}});
    p.expect(slope([](const Tile& t) { return max(t); }), {{4}, {0, 0, 0.5, 0.5}});
    // A captured tile is a constant, even if it is the input itself.
    p.expect(slope([&](const Tile& t) { return t * x + t.to(i32); }), {{4}, {-200, 0, 2, 2}});
    const auto [used, unused] = vjp([](const Tile& t, const Tile& /*other*/) { return t; }, 3, x, x);
    p.expect(used, Array::filled({4}, 3));
    p.expect(unused, Array::filled({4}, 0));
  });
}

TEST(Vjp, WorksInsideALoopOnValuesThatItCarries) {
  probe(Device::interpreter(), 4, [&](Probe& p) {
    Tile x = p.input({{2}, {8, -4}});
    for (const Scalar step : range(2))
      x -= vjp([&](const Tile& t) { return t * t * (step + 1); }, 0.125F, x)[0];
    p.expect(x, {{2}, {3, -1.5}});
  });
}

TEST(Vjp, RefusesWhatItCannotDifferentiate) {
  const auto message = [](const std::function<Tile(const Tile&, const Out&)>& function, DType dtype = f32) {
    const auto kernel = [&](const Out& out) {
      for (const Scalar i : grid(1)) {
        const auto [dx] = vjp([&](const Tile& x) { return function(x, out); }, 1, zeros({16, 16}, dtype));
        out.store({i, 0}, dx);
      }
    };
    return message_of<TraceError>(
        [&] { launch(kernel, Tensor::empty({16, 16}, f32, Device::interpreter())); });
  };
  EXPECT_THAT(message([](const Tile& x, const Out&) { return dot(x, x); }),
              testing::ContainsRegex("gradient_test.cc:[0-9]+: vjp: there is no derivative of dot"));
  EXPECT_THAT(message([](const Tile& x, const Out&) { return cumsum(x, 0); }), HasSubstr("of a scan"));
  EXPECT_THAT(message([](const Tile& x, const Out&) { return x.bitcast(u32).bitcast(f32); }),
              HasSubstr("of bitcast"));
  EXPECT_THAT(message([](const Tile& x, const Out&) { return reduce(x, 0, std::multiplies()); }),
              HasSubstr("its own combiner"));
  EXPECT_THAT(message([](Tile x, const Out&) {
                for (const Scalar i : range(3)) x *= i;
                return x;
              }),
              HasSubstr("a loop or a branch"));
  EXPECT_THAT(message([](const Tile& x, const Out& out) {
                out.store({0, 0}, x);
                return x;
              }),
              HasSubstr("writes memory"));
  EXPECT_THAT(message([](const Tile& x, const Out&) { return x > 0; }), HasSubstr("gives bool[16, 16]"));
  EXPECT_THAT(message([](const Tile& x, const Out&) { return x; }, i32), HasSubstr("input 0 is i32"));
}

}  // namespace
}  // namespace weft::test
