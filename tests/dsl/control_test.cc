// The interpreter cannot catch a bug in tracing, so each program here also runs on plain numbers.
#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

struct Traced {
  using Number = Tile;
  static Range steps(const Operand& begin, const Operand& end, int64_t step = 1) {
    return range(begin, end, step);
  }
  static constexpr auto kWhen = when;
  static void repeat(const std::function<Scalar()>& condition, const std::function<void()>& body) {
    repeat_while(condition, body);
  }
};

struct Plain {
  using Number = int;
  static std::vector<int> steps(int begin, int end, int step = 1) {
    std::vector<int> values;
    for (int i = begin; i < end; i += step) values.push_back(i);
    return values;
  }
  static constexpr auto kWhen = [](bool condition, const auto& then, const auto& otherwise) {
    condition ? then() : otherwise();
  };
  static void repeat(const std::function<bool()>& condition, const std::function<void()>& body) {
    while (condition()) body();
  }
};

/// `n` is a scalar that steers; `x` may be a tile.
template <class Language, class Number = typename Language::Number>
std::vector<Number> programs(const Number& n, const Number& x) {
  std::vector<Number> results;
  results.reserve(16);

  Number copy = x;
  for (Number i : Language::steps(0, n)) copy = copy + x + i;
  results.push_back(copy);

  Number a = x;
  Number b = x * 2;
  Number c = x + 1;
  for ([[maybe_unused]] Number i : Language::steps(0, n)) {
    const Number first = a;
    a = b;
    b = c;
    c = first;
  }
  results.push_back(a * 10000 + b * 100 + c);

  Number previous = x;
  Number current = x;
  Number twin = x;
  for (Number i : Language::steps(-3, n, 2)) {
    const Number next = previous + current;
    twin = twin - current * i;
    previous = current;
    current = next;
  }
  results.push_back(previous - 3 * current + twin);

  Number total = x * 0;
  for (Number i : Language::steps(0, n)) {
    Number inner = x;
    for (Number j : Language::steps(i, n, 3)) {
      Language::kWhen((i + j) % 2 == 0, [&] { inner += j; },
                      [&] {
                        total += inner;
                        Language::kWhen(j > 4, [&] { inner = x - 1; }, [] {});
                      });
    }
    total = total - inner;
  }
  results.push_back(total);

  Number value = n + 1;
  Number length = n * 0;
  Number scaled = x;
  Language::repeat([&] { return value > 1; },
                   [&] {
                     Language::kWhen(value % 2 == 0, [&] { value /= 2; }, [&] { value = 3 * value + 1; });
                     length += 1;
                     scaled = (scaled * 3 + value) % 1000;
                   });
  results.push_back(scaled + 1000 * length);

  Number left = x;
  Number right = -x;
  Language::kWhen(
      n > 2,
      [&] {
        const Number old = left;
        left = right;
        right = old;
      },
      [&] { right = left; });
  results.push_back(left + 7 * right);
  return results;
}

void run_programs(In xs, Out out, int64_t extent, int warps) {
  for (Scalar n : grid(out.size(0)).warps(warps)) {
    const Tile x = extent == 0 ? xs.at({0}) : xs.load({0}, {extent});
    int number = 0;
    for (const Tile& result : programs<Traced>(n, x)) {
      out[n][number++].store({0}, result.reshape({std::max<int64_t>(extent, 1)}));
    }
  }
}

TEST_P(EveryBackend, ControlFlowMatchesTheSameCodeOnPlainNumbers) {
  for (const auto& [extent, warps] : {std::pair{0, 4}, {4, 2}, {256, 4}}) {
    const Array xs = whole_numbers({std::max(extent, 1)}, -40, 40, 1);
    const Shape shape{9, std::ssize(programs<Plain>(0, 0)), xs.size(0)};
    const Tensor out = Tensor::empty(shape, i32, device());
    launch(run_programs, xs.to(device(), i32), out, extent, warps);
    EXPECT_THAT(out, IsExactly(tabulate(shape,
                                        [&](const Shape& i) {
                                          return programs<Plain>(static_cast<int>(i[0]),
                                                                 static_cast<int>(xs(i[2])))[i[1]];
                                        })))
        << "extent " << extent;
  }
}

TEST_P(EveryBackend, ALoopCarriesTilesThatItRearranges) {
  probe(device(), 4, [](Probe& p) {
    Array a = whole_numbers({16, 16}, -3, 3, 1);
    Tile x = p.input(a, i32);
    const Scalar rounds = p.input(Array({}, {3}), i32);
    for ([[maybe_unused]] Scalar i : range(rounds)) x = x.transposed() + 2 * x - max(x, 1);
    for (int i = 0; i < 3; ++i) {
      a = tabulate(a.shape, [&](const Shape& j) {
        const auto row = a.values.begin() + 16 * j[0];
        return a(j[1], j[0]) + 2 * at(a, j) - *std::max_element(row, row + 16);
      });
    }
    p.expect(x, a);
  });
}

void count_visits(Out visits, int form) {
  if (form == 0) {
    for (auto [i, j, k] : grid(visits.size(0), visits.size(1), visits.size(2)))
      visits.atomic_add_at({i, j, k}, 1);
  } else if (form == 1) {
    for (auto [m, n] :
         tiles(visits.size(1), 4, visits.size(2), 8).scheduled({.warps = 2, .persistent = true})) {
      for (Scalar i : range(visits.size(0))) visits[i].atomic_add({m, n}, full({4, 8}, 1, i32));
    }
  } else {
    // The last band is longer than the others, shorter, or the only one.
    const int64_t band = std::array{4, 8, 64}.at(form - 2);
    for (auto [i, cell] : grid(visits.size(0), visits.size(1) * visits.size(2)).warps(1)) {
      const auto [row, column] = banded(cell, visits.size(1), visits.size(2), band);
      visits.atomic_add_at({i, row, column}, 1);
    }
  }
}

TEST_P(EveryBackend, EachGridVisitsEachInstanceOnce) {
  for (const int form : {0, 1, 2, 3, 4}) {
    const Tensor visits = Tensor::zeros({3, 37, 131}, i32, device());
    launch(count_visits, visits, form);
    EXPECT_THAT(visits, IsExactly(Array::filled(visits.shape(), 1))) << "form " << form;
  }
}

void number_a_prefix(In counts, Out out) {
  const Scalar count = sum(counts.load({0}, {8}));
  for (Scalar i : Grid<Scalar>(count, out.size(0), std::identity(), Location::current()))
    out.store_at({i}, i + 1);
}

TEST_P(EveryBackend, TheInstanceCountMayLiveOnTheDevice) {
  for (const int64_t count : {-2, 0, 3, 5, 9}) {
    const Tensor out = Tensor::zeros({5}, i32, device());
    launch(number_a_prefix, integers({count - 1, 2, -1}, device()), out);
    EXPECT_THAT(out, IsExactly(tabulate({5}, [&](const Shape& i) { return i[0] < count ? i[0] + 1 : 0; })));
  }
}

/// Sums of scaled rows, with loads that feed no product, over ranges that differ between instances.
void sum_segments(In x, In scales, In offsets, Out out, int stages, const Schedule& schedule) {
  for (Scalar segment : grid(out.size(0)).scheduled(schedule)) {
    const Segment rows{offsets.at({segment}), offsets.at({segment + 1})};
    const In own = x.slice(rows);
    Tile total = zeros({16, 64});
    for (Scalar m : range(0, own.size(0), 16).pipelined(stages)) {
      total += own.load({m, 0}, {16, 64}) * scales.slice(rows).load({m}, {16}).column();
    }
    out.store({segment, 0}, sum(total, 0));
  }
}

TEST_P(EveryBackend, APipelinedLoopMeansTheSameUnderEverySchedule) {
  // More segments than a GPU has multiprocessors, so that a persistent block runs several.
  std::vector<int64_t> offsets{0};
  for (int i = 0; i < 300; ++i) offsets.push_back(offsets.back() + (i % 50 == 7 ? 150 : i % 4 * 7));
  const Array x = whole_numbers({offsets.back(), 56}, -9, 9, 1);
  const Array scales = whole_numbers({offsets.back()}, -3, 3, 2);
  const Array expected = tabulate({300, 56}, [&](const Shape& i) {
    double total = 0;
    for (int64_t row = offsets[i[0]]; row < offsets[i[0] + 1]; ++row) total += x(row, i[1]) * scales(row);
    return total;
  });
  for (const auto& [stages, schedule] : {std::pair{0, Schedule{.warps = 1}},
                                         {2, {.warps = 4}},
                                         {3, {.warps = 8, .persistent = true}},
                                         {5, {.warps = 4, .ping_pong = true}}}) {
    const Tensor out = Tensor::empty(expected.shape, f32, device());
    launch(sum_segments, x.to(device(), bf16), scales.to(device()), integers(offsets, device()), out, stages,
           schedule);
    EXPECT_THAT(out, IsExactly(expected)) << stages << " stages";
  }
}

void running_softmax(In x, Out y) {
  constexpr int64_t kTile = 64;
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    Scalar top = -kInfinity;
    Scalar total = 0.0F;
    for (Scalar i : range(0, x.size(0), kTile)) {
      const Tile part = x.load({i}, {kTile}, -kInfinity);
      const Scalar new_top = maximum(top, max(part));
      when(new_top > -kInfinity, [&] { total = total * exp(top - new_top) + sum(exp(part - new_top)); });
      top = new_top;
    }
    for (Scalar i : range(0, x.size(0), kTile)) y.store({i}, exp(x.load({i}, {kTile}) - top) / total);
  }
}

TEST_P(EveryBackend, TilesOfOnlyMinusInfinityLeaveASoftmaxFinite) {
  const Array x = tabulate({130}, [](const Shape& i) { return i[0] < 128 ? -kInfinity : 0; });
  const Tensor y = Tensor::empty({130}, f32, device());
  launch(running_softmax, x.to(device()), y);
  EXPECT_THAT(y, IsExactly(map(x, [](double v) { return v == 0 ? 0.5 : 0; })));
}

}  // namespace
}  // namespace weft::test
