// Code that looks like plain C++ has to mean what it does there, or be refused. The interpreter shares the
// tracer with every back end, so the references here are the same expressions on numbers.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numbers>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/dsl/traced.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::ElementsAre;
using testing::HasSubstr;

std::string trace_error(const std::function<void(const Views&)>& body) {
  return message_of<TraceError>([&] { trace_instance(body); });
}

TEST(ViewAssignment, IsRefusedWhereABranchWouldPassItOn) {
  const auto refused = HasSubstr("assigned in the loop or branch at line");
  EXPECT_THAT(trace_error([](const Views& v) {
                In row = v.in[0];
                when(v.instance > 0, [&] { row = v.in[1]; });
                (void)row.at({0});
              }),
              refused);
  EXPECT_THAT(trace_error([](const Views& v) {
                In row = v.in[0];
                when(v.instance > 0, [&] { row = v.in[1]; }, [&] { (void)row.size(0); });
              }),
              refused);
  EXPECT_THAT(trace_error([](const Views& v) {
                Out row = v.out[0];
                for (Scalar i : range(v.instance)) row = v.out[i];
                const Out copy = row;
                copy.store_at({0}, 1);
              }),
              refused);
}

TEST(ViewAssignment, IsRefusedWhereALoopWouldCarryIt) {
  const auto refused = HasSubstr("used and then assigned in this loop");
  EXPECT_THAT(trace_error([](const Views& v) {
                In rest = v.in;
                for ([[maybe_unused]] Scalar i : range(4)) rest = rest.slice({1, rest.size(0)});
              }),
              refused);
  EXPECT_THAT(trace_error([](const Views& v) {
                InOut front = v.both[0];
                InOut back = v.both[1];
                Scalar left = 3;
                repeat_while([&] { return left > 0; },
                             [&] {
                               left -= 1;
                               when(left == 1, [&] { std::swap(front, back); });
                             });
              }),
              refused);
}

void reassigned_views(In x, Out y) {
  for (Scalar i : grid(2)) {
    x = x[i];
    In row = x[0];
    Scalar total = 0;
    for (Scalar k : range(2)) {
      row = x[k];
      total += row.at({0});
    }
    row = x[0];
    when(i == 1, [&] {
      const In before = std::exchange(row, x[1]);
      total += 100 * row.at({1});
      row = before;
    });
    y.store_at({i}, total + 1000 * row.at({1}));
  }
}

TEST_P(EveryBackend, AViewMayBeAssignedWhereEveryPathAgrees) {
  const Tensor y = Tensor::empty({2}, i32, device());
  launch(reassigned_views, integers({1, 2, 3, 4, 5, 6, 7, 8}, device()).reshape({2, 2, 2}), y);
  EXPECT_THAT(y.to_integers(), ElementsAre(1 + 3 + 2000, 5 + 7 + 800 + 6000));
}

TEST(RepeatWhile, IsRefusedIfOnlyAnotherInstanceCouldEndIt) {
  const auto refused = HasSubstr("only another instance could end the loop");
  EXPECT_THAT(
      trace_error([](const Views& v) { repeat_while([&] { return v.both.at({0, 0}) == 0; }, [] {}); }),
      refused);
  EXPECT_THAT(trace_error([](const Views& v) {
                Scalar seen = 0.0F;
                Scalar spins = 0;
                repeat_while([&] { return seen == 0; },
                             [&] {
                               seen = v.both.at({0, 0});
                               spins += 1;
                             });
              }),
              refused);
}

void count_down(InOut cells) {
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    Scalar i = 0;
    repeat_while([&] { return cells.at({i}) == 0; }, [&] { i += 1; });
    repeat_while([&] { return cells.at({i}) > 2; }, [&] { cells.store_at({i}, cells.at({i}) - 3); });
  }
}

TEST_P(EveryBackend, AWhileLoopMayPollWhatItChanges) {
  const Tensor cells = integers({0, 0, 10, 9}, device());
  launch(count_down, cells);
  EXPECT_THAT(cells.to_integers(), ElementsAre(0, 0, 1, 9));
}

TEST(Tracing, AnErrorInsideTheStandardLibraryNamesTheAuthorsLine) {
  uint_least32_t line = 0;
  const std::string message = trace_error([&](const Views& v) {
    std::unique_ptr<Tile> escaped;
    when(v.instance > 0, [&] { escaped = std::make_unique<Tile>(iota(4)); });
    line = Location::current().line(), iota(2), std::make_unique<Tile>(*escaped);
  });
  EXPECT_THAT(message, HasSubstr(absl::StrCat("traps_test.cc:", line, ": a value is used outside")));
}

TEST(Tracing, ABadAssignmentNamesItsOwnLine) {
  uint_least32_t line = 0;
  const std::string message = trace_error([&](const Views& /*views*/) {
    Tile narrow = zeros({4});
    const Tile wide = zeros({8});
    line = Location::current().line(), narrow = wide;
  });
  EXPECT_THAT(message, HasSubstr(absl::StrCat("traps_test.cc:", line, ": assignment")));
}

TEST(Schedule, SettingsAddUpInAnyOrder) {
  const auto schedule_of = [](const std::function<Grid<Scalar>()>& loop) {
    return trace(Views::parameters(), i32,
                 [&] {
                   for ([[maybe_unused]] Scalar i : loop()) continue;
                 })
        .schedule;
  };
  const Schedule both{.warps = 8, .persistent = true};
  EXPECT_EQ(schedule_of([] { return grid(4).warps(8).scheduled({.persistent = true}); }), both);
  EXPECT_EQ(schedule_of([] { return grid(4).scheduled({.persistent = true}).warps(8); }), both);
  EXPECT_EQ(schedule_of([] { return grid(4).scheduled({.persistent = true}).scheduled({.warps = 8}); }),
            both);
  EXPECT_EQ(schedule_of([] { return grid(4).warps(8).warps(4); }), Schedule());
}

TEST_P(EveryBackend, MaxAndMinWithAFloatAreElementwise) {
  probe(device(), 1, [](Probe& p) {
    const Array values = whole_numbers({4, 8}, -5, 5, 1);
    const Tile t = p.input(values);
    p.expect(max(t, 0.0F), map(values, [](double v) { return std::max(v, 0.0); }));
    p.expect(min(t, 1.0), map(values, [](double v) { return std::min(v, 1.0); }));
  });
}

TEST_P(EveryBackend, CeilDivRoundsUpForEverySignAndDoesNotOverflow) {
  const std::vector<double> numerators{-36,           -35, -1, 0, 1,  35, 36, INT32_MAX,
                                       INT32_MIN + 1, 5,   -5, 4, -4, 7,  -7, 2};
  probe(device(), 1, [&](Probe& p) {
    const Array a{{16}, numerators};
    for (const int divisor : {5, 2, 1, -1, -5, INT32_MAX}) {
      const Array expected = map(a, [&](double v) { return std::ceil(v / divisor); });
      p.expect(ceil_div(p.input(a, i32), divisor), expected);
      p.expect(ceil_div(p.input(a, i32), p.input(Array::filled({16}, divisor), i32)), expected);
      for (int64_t i = 0; i < 16; ++i) EXPECT_EQ(weft::ceil_div(std::llround(a(i)), divisor), expected(i));
    }
    p.expect(ceil_div(p.input(Array::filled({2}, UINT32_MAX), u32), 2), Array::filled({2}, 0x1p31));
  });
  static_assert(weft::ceil_div(INT64_MAX, 2) == int64_t{1} << 62 && round_up(-36, 5) == -35);
}

void fill_values(In x, Out y, Scalar infinity) {
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    y.store_at({0}, x.at({-1}, -kInfinity));
    y.store_at({1}, x.at({-1}, kInfinity));
    y.store({2}, x.load({1}, {1}, -infinity));
    y.store({3}, x.load({1}, {1}, infinity));
  }
}

TEST_P(EveryBackend, AnInfiniteFillValueIsTheEndOfAnIntegersRange) {
  const auto expect = [&]<class T>(DType dtype, T /*example*/) {
    const Tensor y = Tensor::empty({4}, i64, device());
    launch(fill_values, Tensor::zeros({1}, dtype, device()), y, kInfinity);
    const int64_t lowest = +std::numeric_limits<T>::lowest();
    const int64_t highest = +std::numeric_limits<T>::max();
    EXPECT_THAT(y.to_integers(), ElementsAre(lowest, highest, lowest, highest)) << to_string(dtype);
  };
  expect(boolean, bool{});
  expect(u8, uint8_t{});
  expect(i8, int8_t{});
  expect(i32, int32_t{});
  expect(u32, uint32_t{});
  expect(i64, int64_t{});
}

using Function = Tile (*)(const Operand&);

void apply_function(In x, Out y, Function function) {
  for (Scalar i : tiles(x.size(0), 1024)) y.store({i}, function(x.load({i}, {1024})));
}

/// The bounds are those of docs/language.md.
TEST_P(EveryBackend, EachFastFunctionKeepsItsErrorBound) {
  constexpr int64_t kPoints = 1 << 14;
  const auto between = [](double low, double high) {
    return tabulate({kPoints}, [=](const Shape& i) {
      return static_cast<float>(std::lerp(low, high, i[0] / (kPoints - 1.0)));
    });
  };
  const auto expect = [&](const char* name, Function function, double (*exact)(double), const Array& x,
                          double ulps, double ulps_for_each_unit = 0) {
    const Tensor y = Tensor::empty(x.shape, f32, device());
    launch(apply_function, x.to(device()), y, function);
    const std::vector<float> got = y.to_floats();
    for (int64_t i = 0; i < kPoints; ++i) {
      const double want = exact(x(i));
      const double ulp = want == 0 ? 0 : std::ldexp(1, std::ilogb(want) - 23);
      ASSERT_NEAR(got[i], want, (ulps + ulps_for_each_unit * std::max(-x(i), 0.0)) * ulp)
          << name << " of " << x(i);
    }
  };
  const Array magnitudes = map(between(-125, 125), [](double v) { return static_cast<float>(std::exp2(v)); });
  for (const Array& x : {between(-87, 88), between(-1, 1)}) {
    expect("exp", exp, std::exp, x, 4);
    expect("sigmoid", sigmoid, [](double v) { return 1 / (1 + std::exp(-v)); }, x, 5, 1.5);
  }
  expect("exp2", exp2, std::exp2, between(-126, 127.9), 3);
  for (const Array& x : {magnitudes, between(0.5, 2), between(0.999, 1.001)}) {
    expect("log2", log2, std::log2, x, 4);
    expect("log", log, std::log, x, 5);
    expect("rsqrt", rsqrt, [](double v) { return 1 / std::sqrt(v); }, x, 2);
    expect("reciprocal", reciprocal, [](double v) { return 1 / v; }, x, 1);
  }
  for (const Array& x : {between(-1e-3, 1e-3), between(-7, 7), between(-1e6, 1e6)}) {
    expect("sin", sin, std::sin, x, 3);
    expect("cos", cos, std::cos, x, 3);
  }

  constexpr float kLargest = std::numeric_limits<float>::max();
  const Tensor y = Tensor::empty({8}, f32, device());
  launch(
      apply_function,
      Tensor::from_floats({-kInfinity, -kLargest, -200, 0, 89, kLargest, kInfinity, NAN}, {8}, f32, device()),
      y, Function{exp});
  EXPECT_THAT(y, IsExactly({{8}, {0, 0, 0, 1, kInfinity, kInfinity, kInfinity, NAN}}));
}

void walsh_hadamard(In x, Out y, int64_t width, int stages) {
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    for (Scalar row : range(x.size(0)).pipelined(stages)) {
      const auto butterflies = [&](const auto& self, const Tile& t, int64_t half) -> Tile {
        if (half == width) return t;
        const Tile pairs = t.reshape({width / (2 * half), 2, half});
        const Tile a = pairs.slice(1, 0, 1);
        const Tile b = pairs.slice(1, 1, 1);
        return self(self, concat(a + b, a - b, 1), 2 * half);
      };
      y.store({row, 0}, butterflies(butterflies, x.load({row, 0}, {1, width}), 1).reshape({1, width}));
    }
  }
}

// The fixture's offline targets fail a kernel that spills.
TEST_P(EveryBackend, AButterflyNetworkStaysSpreadOverTheThreads) {
  constexpr int64_t kWidth = 4096;
  const Array x = whole_numbers({2, kWidth}, -9, 9, 1);
  Array expected = x;
  for (int64_t half = 1; half < kWidth; half *= 2) {
    for (int64_t i = 0; i < 2 * kWidth; ++i) {
      if ((i & half) == 0)
        expected.values[i] +=
            std::exchange(expected.values[i + half], expected.values[i] - expected.values[i + half]);
    }
  }
  for (const int stages : {0, 2}) {
    const Tensor y = Tensor::empty(x.shape, f32, device());
    launch(walsh_hadamard, x.to(device()), y, kWidth, stages);
    EXPECT_THAT(y, IsExactly(expected)) << stages << " stages";
  }
}

}  // namespace
}  // namespace weft::test
