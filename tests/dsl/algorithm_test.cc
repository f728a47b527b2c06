#include "weft/dsl/algorithm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/dsl/error.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/dsl/traced.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using Line = std::vector<double>;

/// Applies `function` to each line along `axis`, which gives `extent` values.
Array along(const Array& x, int axis, int64_t extent, const std::function<Line(Line)>& function) {
  Shape shape = x.shape;
  shape[axis] = extent;
  return tabulate(shape, [&](const Shape& index) {
    Line values;
    Shape other = index;
    for (other[axis] = 0; other[axis] < x.shape[axis]; ++other[axis]) values.push_back(at(x, other));
    return function(values).at(index[axis]);
  });
}

Line stable_order(const Line& values, SortOrder order) {
  Line positions(values.size());
  std::iota(positions.begin(), positions.end(), 0);
  const double sign = order == SortOrder::ascending ? 1 : -1;
  std::ranges::stable_sort(positions, {}, [&](double i) { return sign * values[static_cast<size_t>(i)]; });
  return positions;
}

void expect_sorted(Probe& p, const Array& x, DType dtype, int axis, SortOrder order) {
  const Tile tile = p.input(x, dtype);
  EXPECT_EQ(sort(tile, axis).dtype(), dtype);
  p.expect(sort(tile, axis, order), along(x, axis, x.shape[axis], [&](Line values) {
             std::ranges::sort(values);
             if (order == SortOrder::descending) std::ranges::reverse(values);
             return values;
           }));
  p.expect(argsort(tile, axis, order),
           along(x, axis, x.shape[axis], [&](const Line& values) { return stable_order(values, order); }));
}

TEST_P(EveryBackend, SortIsStableAlongAnyAxis) {
  probe(device(), 4, [](Probe& p) {
    expect_sorted(p, whole_numbers({256}, -50, 50, 1), f32, 0, SortOrder::ascending);
    expect_sorted(p, whole_numbers({8, 32}, -9, 9, 2), bf16, 0, SortOrder::descending);
    expect_sorted(p, whole_numbers({2, 8, 4}, 0, 0xFFFFFFFF, 3), u32, 1, SortOrder::descending);
    expect_sorted(p, whole_numbers({4, 4}, -(int64_t{1} << 40), int64_t{1} << 40, 4), i64, 1,
                  SortOrder::ascending);
    expect_sorted(p, whole_numbers({4}, -4, 4, 5), e4m3, 0, SortOrder::ascending);
    expect_sorted(p, whole_numbers({4}, 0, 1, 6), boolean, 0, SortOrder::descending);
    expect_sorted(p, whole_numbers({4, 1}, -9, 9, 7), i8, 1, SortOrder::ascending);
  });
}

TEST_P(EveryBackend, ANanSortsLastAndIsNeverTheSmallest) {
  probe(device(), 1, [](Probe& p) {
    const Tile x = p.input({{8}, {-NAN, 0.0, kInfinity, -0.0, NAN, -kInfinity, -1, 2}});
    p.expect(sort(x, 0), {{8}, {-kInfinity, -1, 0, 0, 2, kInfinity, NAN, NAN}});
    p.expect(argsort(x, 0), {{8}, {5, 6, 3, 1, 7, 2, 0, 4}});
    p.expect(argmin(x, 0), {{1}, {5}});
    p.expect(argmin(p.input({{4}, {3, -0x1p31, 7, -0x1p31}}, i32), -1), {{1}, {1}});
    p.expect(argmin(p.input({{4}, {3, 0xFFFFFFFF, 0, 1}}, u32), -1), {{1}, {2}});
  });
}

TEST_P(EveryBackend, TopKIsTheStartOfADescendingSort) {
  probe(device(), 4, [](Probe& p) {
    const Array x = whole_numbers({4, 64}, -20, 20, 1);
    for (const auto& [axis, k] : {std::pair(1, 8), {1, 1}, {0, 4}}) {
      const auto [values, indices] = top_k(p.input(x), axis, k);
      p.expect(values, along(x, axis, k, [](Line all) {
                 std::ranges::sort(all, std::greater());
                 return all;
               }));
      p.expect(indices,
               along(x, axis, k, [](const Line& all) { return stable_order(all, SortOrder::descending); }));
    }
  });
}

TEST_P(EveryBackend, AHistogramCountsOnlyWhatFallsInABin) {
  probe(device(), 4, [](Probe& p) {
    const auto expect = [&](const Array& x, DType dtype, int64_t bins) {
      p.expect(histogram(p.input(x, dtype), bins),
               tabulate({bins}, [&](const Shape& bin) { return std::ranges::count(x.values, bin[0]); }));
    };
    expect(whole_numbers({16, 64}, 0, 255, 1), u8, 256);
    expect(whole_numbers({8}, -2, 5, 2), i32, 4);
    expect(whole_numbers({64}, -1, 1, 3), i16, 1);
    expect({{4}, {0x1p32, 1, -0x1p32 + 1, 0}}, i64, 2);
  });
}

TEST_P(EveryBackend, ElementsMoveAlongAnyAxis) {
  probe(device(), 4, [](Probe& p) {
    const Array x = whole_numbers({2, 8, 32}, -99, 99, 1);
    const Tile tile = p.input(x, bf16);
    for (const int axis : {0, 1, 2}) {
      const int64_t extent = x.shape[axis];
      // Of the position along the axis, and of all positions.
      const auto taken = [&](const std::function<int64_t(int64_t, const Shape&)>& source) {
        return tabulate(x.shape, [&](Shape index) {
          index[axis] = source(index[axis], index);
          return index[axis] >= 0 && index[axis] < extent ? at(x, index) : 7;
        });
      };
      p.expect(flip(tile, axis), taken([&](int64_t i, const Shape&) { return extent - 1 - i; }));
      p.expect(shift(tile, axis, 1, 7), taken([](int64_t i, const Shape&) { return i - 1; }));
      p.expect(shift(tile, axis, p.input({{}, {-3}}, i32), 7),
               taken([](int64_t i, const Shape&) { return i + 3; }));
      const Array indices = whole_numbers(x.shape, -40, 40, 2);
      p.expect(gather(tile, axis, p.input(indices, i32)), taken([&](int64_t, const Shape& index) {
                 return std::llround(at(indices, index)) & (extent - 1);
               }));
    }
    p.expect(gather(tile, -1, full({1, 1, 1}, 5, i32)),
             tabulate({2, 8, 1}, [&](const Shape& i) { return x(i[0], i[1], 5); }));
  });
}

TEST_P(EveryBackend, AReverseScanRunsFromTheLastElement) {
  probe(device(), 4, [](Probe& p) {
    const Array x = whole_numbers({4, 64}, -9, 9, 1);
    const auto suffixes = [&](double factor) {
      return along(x, 1, 64, [&](Line values) {
        for (size_t i = 63; i-- > 0;) values[i] += factor * values[i + 1];
        return values;
      });
    };
    p.expect(reverse_cumsum(p.input(x), 1), suffixes(1));
    p.expect(reverse_scan(p.input(x), 1, [](const Scalar& a, const Scalar& b) { return a + b; }),
             suffixes(1));
    // Discounted returns, whose steps do not commute.
    const auto compose = [](const Tiles& later, const Tiles& earlier) {
      return Tiles{earlier[0] + earlier[1] * later[0], earlier[1] * later[1]};
    };
    p.expect(reverse_scan({p.input(x), Tile(-1.0F)}, 1, compose)[0], suffixes(-1));
  });
}

TEST_P(EveryBackend, ABatchedDotMultipliesEachPair) {
  probe(device(), 4, [](Probe& p) {
    const Array a = whole_numbers({4, 16, 32}, -9, 9, 1);
    const Array b = whole_numbers({4, 32, 16}, -9, 9, 2);
    const Array start = whole_numbers({4, 1, 16}, -9, 9, 3);
    p.expect(dot(p.input(a, bf16), p.input(b, bf16), p.input(start)),
             tabulate({4, 16, 16}, [&](const Shape& i) {
               double total = start(i[0], 0, i[2]);
               for (int64_t k = 0; k < 32; ++k) total += a(i[0], i[1], k) * b(i[0], k, i[2]);
               return total;
             }));
  });
}

/// Each row of `loops` is a begin, an end and a step.
void record_counters(In loops, Out counters) {
  for (Scalar i : grid(loops.size(0))) {
    const auto record = [&](const Out& row, const Range& loop) {
      Scalar trips = 0;
      for (Scalar counter : loop) {
        row.store_at({trips}, counter);
        trips += 1;
      }
    };
    record(counters[i][0], range(loops.at({i, 0}), loops.at({i, 1}), loops.at({i, 2})));
    record(counters[i][1], range(loops.at({i, 0}) % 100, loops.at({i, 1}) % 100, -30));
  }
}

TEST_P(EveryBackend, ALoopTakesANegativeOrARunTimeStep) {
  const std::vector<int64_t> loops{1, 8, 3,         90,        0,         -30,       5,         5,
                                   1, 1, 9,         0,         1,         9,         -1,        9,
                                   1, 1, INT32_MIN, INT32_MAX, INT32_MAX, INT32_MAX, INT32_MIN, INT32_MIN};
  const Tensor counters = Tensor::zeros({8, 2, 4}, i32, device());
  launch(record_counters, integers(loops, device()).reshape({8, 3}), counters);
  EXPECT_THAT(counters, IsExactly(tabulate(counters.shape(), [&](const Shape& i) {
                const int64_t* loop = &loops[3 * i[0]];
                const int64_t step = i[1] == 0 ? loop[2] : -30;
                const int64_t counter = (i[1] == 0 ? loop[0] : loop[0] % 100) + i[2] * step;
                const int64_t end = i[1] == 0 ? loop[1] : loop[1] % 100;
                return (step > 0 && counter < end) || (step < 0 && counter > end) ? counter : 0;
              })));
}

TEST(Algorithms, NameTheCauseOfARefusalAndTheAuthorsLine) {
  const auto expect = [](const std::string& cause, const std::function<void()>& body,
                         Location here = Location::current()) {
    const std::string message =
        message_of<TraceError>([&] { trace_instance([&](const Views&) { body(); }); });
    EXPECT_THAT(message,
                testing::HasSubstr("algorithm_test.cc:" + std::to_string(here.line()) + ": " + cause));
  };
  expect("top_k: k is 3, needs to be a power of two up to 8", [] { top_k(iota(8), 0, 3); });
  expect("top_k: k is 16", [] { top_k(iota(8), 0, 16); });
  expect("sort: ", [] { sort(iota(8), 1); });
  expect("histogram: got f32[8], needs integers", [] { histogram(zeros({8}), 4); });
  expect("histogram: ", [] { histogram(iota(8), 3); });
  expect("gather: got f32[4, 8] and indices i32[8]", [] { gather(zeros({4, 8}), 1, iota(8)); });
  expect("shift: the offset", [] { shift(iota(8), 0, iota(8)); });
  expect("dot: got f32[2, 4, 4] and f32[4, 4, 4]", [] { dot(zeros({2, 4, 4}), zeros({4, 4, 4})); });
}

}  // namespace
}  // namespace weft::test
