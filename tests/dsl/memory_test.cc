#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "weft/jit/runtime/runtime.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

/// The element of a matrix, or `fill` outside it.
double element_or(const Array& a, int64_t row, int64_t column, double fill) {
  return row >= 0 && row < a.size(0) && column >= 0 && column < a.size(1) ? a(row, column) : fill;
}

void shifted_copy(In x, Scalar down, Scalar across, Out y, const Shape& tile, int warps) {
  for (auto [m, n] : tiles(y.size(0) + 3, tile[0], y.size(1), tile[1]).warps(warps)) {
    y.store({m - 3, n}, x.load({m - 3 + down, n + across}, tile, 1));
  }
}

/// Copies `x` into the middle of a larger matrix, whose border must stay as it is.
void expect_shifted_copies(const Tensor& x, const Shape& tile, int warps, int64_t margin) {
  const Array source = x;
  const int64_t rows = x.size(0);
  const int64_t columns = x.size(1);
  for (const auto& shift : {Shape{0, 0}, Shape{-5, 16}, Shape{2, -3}, Shape{1000, 0}, Shape{0, -1000}}) {
    const Tensor frame = Tensor::zeros({rows + 2, columns + 2 * margin}, x.dtype(), x.device());
    launch(shifted_copy, x, shift[0], shift[1],
           frame.slice(0, 1, rows + 1).slice(1, margin, margin + columns), tile, warps);
    EXPECT_THAT(frame, IsExactly(tabulate(frame.shape(),
                                          [&](const Shape& i) {
                                            const bool inside = i[0] >= 1 && i[0] <= rows && i[1] >= margin &&
                                                                i[1] < margin + columns;
                                            return inside ? element_or(source, i[0] - 1 + shift[0],
                                                                       i[1] - margin + shift[1], 1)
                                                          : 0;
                                          })))
        << to_string(x.dtype()) << " with strides " << to_string(x.strides()) << ", shifted by "
        << to_string(shift);
  }
}

TEST_P(EveryBackend, OutsideAViewLoadsFillAndStoresAreDropped) {
  const auto matrix = [&](const Shape& shape, DType dtype) {
    return whole_numbers(shape, 0, dtype == boolean ? 1 : 120, 1).to(device(), dtype);
  };
  expect_shifted_copies(matrix({37, 80}, f32), {16, 32}, 4, 16);
  expect_shifted_copies(matrix({37, 80}, bf16), {32, 64}, 8, 16);
  expect_shifted_copies(matrix({20, 48}, u8), {4, 32}, 1, 16);
  expect_shifted_copies(matrix({19, 45}, f16), {8, 16}, 2, 1);
  expect_shifted_copies(matrix({9, 7}, i64), {2, 2}, 4, 1);
  expect_shifted_copies(matrix({9, 21}, boolean), {1, 16}, 1, 3);
  // Rows that start on a vector, and end within one.
  expect_shifted_copies(matrix({12, 48}, bf16).slice(1, 0, 43), {8, 16}, 4, 8);
}

TEST_P(EveryBackend, ViewsMayHaveAnyStrides) {
  const Tensor block = whole_numbers({24, 40, 3}, 0, 999, 1).to(device());
  expect_shifted_copies(block.reshape({24, 120}).transposed(), {16, 16}, 4, 4);
  expect_shifted_copies(block.select(2, 1), {8, 32}, 4, 4);
  expect_shifted_copies(block.reshape({24, 120}).slice(0, 2, 3).broadcast({11, 120}), {8, 32}, 4, 4);
  expect_shifted_copies(block.select(2, 0).slice(1, 5, 6).broadcast({24, 20}), {8, 32}, 4, 4);
}

void row_sums(In x, Out sums) {
  for (Scalar m : tiles(x.size(0), 4)) sums.store({m}, sum(x.load({m, 0}, {4, 8}), 1).reshape({4}));
}

TEST_P(EveryBackend, RowSumsOfAViewAreThoseOfItsDenseCopy) {
  const Tensor x = Array({2, 3}, {1, 2, 3, 4, 5, 6}).to(device());
  const Tensor sums = Tensor::empty({3}, f32, device());
  launch(row_sums, x.transposed(), sums);
  EXPECT_THAT(sums, IsExactly(Array({3}, {5, 7, 9})));
  launch(row_sums, x.slice(0, 1, 2).broadcast({3, 3}), sums);
  EXPECT_THAT(sums, IsExactly(Array({3}, {15, 15, 15})));
  launch(row_sums, x.slice(0, 0, 0).transposed(), sums);
  EXPECT_THAT(sums, IsExactly(Array({3}, {0, 0, 0})));
}

void copy_blocks(In x, Out y) {
  for (auto [i, j] : tiles(x.size(0), 2, x.size(3), 16))
    y.store({i, 0, 0, j}, x.load({i, 0, 0, j}, {2, 4, 8, 16}));
}

TEST_P(EveryBackend, TilesOfFourAxesMoveBetweenAnyLayouts) {
  const Array x = whole_numbers({3, 4, 7, 20}, 0, 9999, 1);
  const Tensor permuted = Tensor::empty({20, 4, 7, 3}, i32, device()).transposed(0, 3);
  const Tensor inner = Tensor::empty({3, 4, 20, 7}, i32, device()).transposed();
  launch(copy_blocks, x.to(device(), i32), permuted);
  launch(copy_blocks, permuted, inner);
  EXPECT_THAT(inner, IsExactly(x));
}

void read_windows(In x, In bounds, Out loaded, Out inside, Out sizes, Out marked) {
  for (Scalar i : grid(bounds.size(0))) {
    const Segment rows{bounds.at({i, 0}), bounds.at({i, 1})};
    const Scalar origin = bounds.at({i, 2});
    const In window = x.select(1, 1).slice(rows).slice({2, 30}, 1).slice({6, 99}, 1);
    loaded[i].store({0, 0}, window.load({origin, 0}, {8, 32}, -1));
    inside[i].store({0, 0}, window.inside({origin, 0}, {8, 32}));
    sizes.store_at({i}, window.size(0) * 100 + window.size(-1));
    marked[i].slice(rows).store({origin}, iota(8) + 1);
  }
}

TEST_P(EveryBackend, SlicesBoundAccessesAsViewsDo) {
  const Array x = whole_numbers({20, 3, 32}, 0, 999, 1);
  // Begin, end and origin: within, clipped at each end, empty, reversed, and a start before the slice.
  const Array bounds({7, 3}, {2, 15, 0, 2, 15, 8, -4, 3, 0, 17, 50, 1, 5, 5, 0, 9, 4, 0, 6, 18, -2});
  const auto begin = [&](int64_t i) {
    return std::clamp<int64_t>(static_cast<int64_t>(bounds(i, 0)), 0, 20);
  };
  const auto size = [&](int64_t i) {
    return std::clamp<int64_t>(static_cast<int64_t>(bounds(i, 1)), begin(i), 20) - begin(i);
  };
  const auto origin = [&](int64_t i) { return static_cast<int64_t>(bounds(i, 2)); };
  const auto row_inside = [&](int64_t i, int64_t row) {
    return origin(i) >= 0 && row >= 0 && row < 8 && origin(i) + row < size(i);
  };

  const Tensor loaded = Tensor::empty({7, 8, 32}, f32, device());
  const Tensor inside = Tensor::empty({7, 8, 32}, boolean, device());
  const Tensor sizes = Tensor::empty({7}, i32, device());
  const Tensor marked = Tensor::zeros({7, 20}, i32, device());
  launch(read_windows, x.to(device()), bounds.to(device(), i32), loaded, inside, sizes, marked);

  const Array expected = tabulate(loaded.shape(), [&](const Shape& i) {
    return row_inside(i[0], i[1]) && i[2] < 22 ? x(begin(i[0]) + origin(i[0]) + i[1], 1, 8 + i[2]) : -1;
  });
  EXPECT_THAT(loaded, IsExactly(expected));
  EXPECT_THAT(inside, IsExactly(map(expected, [](double v) { return v >= 0; })));
  EXPECT_THAT(sizes, IsExactly(tabulate({7}, [&](const Shape& i) { return size(i[0]) * 100 + 22; })));
  EXPECT_THAT(marked, IsExactly(tabulate(marked.shape(), [&](const Shape& i) {
                const int64_t row = i[1] - begin(i[0]) - origin(i[0]);
                return row_inside(i[0], row) ? row + 1 : 0;
              })));
}

void gather_and_scatter(In x, In picks, Out rows, Out columns, Out elements, Out scattered, Out diagonal) {
  for (Scalar m : tiles(picks.size(0), 16)) {
    const Tile at = picks.load({m}, {16}, -1);
    rows.store({m, 0}, x.load({at, 0}, {16, 64}, -1));
    columns.store({0, m}, x.load({0, at}, {64, 16}, -1));
    elements.store({m, 0}, x.at({at.column(), at.column() + iota(4)}, -1));
    scattered.store({at, 0}, x.load({m, 0}, {16, 64}));
    diagonal.store_at({at, at}, m + iota(16));
  }
}

TEST_P(EveryBackend, GathersAndScattersSkipIndicesOutsideTheView) {
  const Array x = whole_numbers({40, 40}, 0, 250, 1);
  for (const DType dtype : {bf16, i32}) {
    // An i64 index that is cut to 32 bits would land inside.
    std::vector<double> order{7, -1, 39, 40, 0, dtype == i32 ? 0x1p32 + 1 : 0x1p31 - 9, -0x1p31};
    for (int i = 0; i < 14; ++i) order.push_back(8 + i * 5 % 14);
    const int64_t count = std::ssize(order);
    const auto pick = [&](int64_t i) { return static_cast<int64_t>(order[i]); };
    const auto source = [&](int64_t row) { return std::ranges::find(order, row) - order.begin(); };

    const Tensor rows = Tensor::empty({count, 40}, dtype, device());
    const Tensor columns = Tensor::empty({40, count}, dtype, device());
    const Tensor elements = Tensor::empty({count, 4}, dtype, device());
    const Tensor scattered = Tensor::zeros({40, 40}, dtype, device());
    const Tensor diagonal = Tensor::zeros({40, 40}, dtype, device());
    launch(gather_and_scatter, x.to(device(), dtype),
           Array({count}, order).to(device(), dtype == i32 ? i64 : i32), rows, columns, elements, scattered,
           diagonal);

    const auto expect = [](const Tensor& actual, const std::function<double(int64_t, int64_t)>& element) {
      EXPECT_THAT(actual,
                  IsExactly(tabulate(actual.shape(), [&](const Shape& i) { return element(i[0], i[1]); })));
    };
    expect(rows, [&](int64_t i, int64_t j) { return element_or(x, pick(i), j, -1); });
    expect(columns, [&](int64_t i, int64_t j) { return element_or(x, i, pick(j), -1); });
    expect(elements, [&](int64_t i, int64_t j) { return element_or(x, pick(i), pick(i) + j, -1); });
    expect(scattered, [&](int64_t i, int64_t j) { return source(i) < count ? x(source(i), j) : 0; });
    expect(diagonal, [&](int64_t i, int64_t j) { return i == j && source(i) < count ? source(i) : 0; });
  }
}

void tally(In keys, In values, Out sums, Out lowest, Out highest, Out total, Out instances) {
  for (Scalar i : tiles(keys.size(0), 16).warps(4)) {
    const Tile key = keys.load({i}, {16}, -1);
    const Tile value = values.load({i}, {16});
    sums.atomic_add_at({key}, value);
    lowest.atomic_min_at({key}, value);
    highest.atomic_max_at({key}, value);
    total.atomic_add({0}, (value.to(i64) & 15).reshape({4, 4}).slice(0, 1, 1).reshape({4}));
    instances.atomic_add_at({}, 1);
  }
}

TEST_P(EveryBackend, AtomicUpdatesCountEachElementOnce) {
  constexpr int64_t kCount = 4000;
  const Array keys = whole_numbers({kCount}, -1, 5, 1);
  for (const DType dtype : {i32, u32, i64}) {
    const int64_t limit = dtype == i32 ? 1 << 20 : 0xFFFFFFFF;
    const Array values = whole_numbers({kCount}, dtype == u32 ? 0 : -limit, limit, 2);
    Array sums = Array::filled({5});
    Array lowest = Array::filled({5}, 1000);
    Array highest = Array::filled({5}, 1000);
    Array total = Array::filled({4});
    const std::array out{sums.to(device(), dtype), lowest.to(device(), dtype), highest.to(device(), dtype),
                         total.to(device()), Tensor::zeros({}, dtype, device())};
    launch(tally, keys.to(device(), i32), values.to(device(), dtype), out[0], out[1], out[2], out[3], out[4]);

    for (int64_t i = 0; i < kCount; ++i) {
      if (i % 16 / 4 == 1) total(i % 4) += static_cast<double>(static_cast<int64_t>(values(i)) & 15);
      const auto key = static_cast<int64_t>(keys(i));
      if (key < 0 || key >= 5) continue;
      sums(key) = dtype == u32 ? std::fmod(sums(key) + values(i), 0x1p32) : sums(key) + values(i);
      lowest(key) = std::min(lowest(key), values(i));
      highest(key) = std::max(highest(key), values(i));
    }
    EXPECT_THAT(out, testing::ElementsAre(IsExactly(sums), IsExactly(lowest), IsExactly(highest),
                                          IsExactly(total), IsExactly(Array({}, {kCount / 16.0}))))
        << to_string(dtype);
  }
}

void update_in_place(InOut x, Out old) {
  for (Scalar i : grid(x.size(0))) {
    const InOut own = x[i];
    const Tile first = own.load({0, 0}, {32, 32});
    own.store({0, 0}, first.transposed());
    for (Scalar row : range(1, 32).pipelined(3))
      own.store({row, 0}, own.load({row - 1, 0}, {1, 32}) + own.load({row, 0}, {1, 32}));
    own.store({0, 1}, own.load({0, 0}, {32, 32}));
    own.store({0, 0}, own.load({0, 0}, {32, 32}) * 2);
    own.store_at({0, 0}, own.at({31, 31}));
    old[i].store({0, 0}, first);
  }
}

TEST_P(EveryBackend, InOutAccessesKeepProgramOrder) {
  const Array before = whole_numbers({3, 32, 32}, -99, 99, 1);
  const Tensor x = before.to(device());
  const Tensor old = Tensor::empty(x.shape(), f32, device());
  launch(update_in_place, x, old);
  const auto after = [&](int64_t i, int64_t row, int64_t column) {
    double total = 0;
    for (int64_t r = 0; r <= row; ++r) total += before(i, std::max<int64_t>(column - 1, 0), r);
    return 2 * total;
  };
  EXPECT_THAT(x, IsExactly(tabulate(x.shape(), [&](const Shape& i) {
                return i[1] + i[2] == 0 ? after(i[0], 31, 31) : after(i[0], i[1], i[2]);
              })));
  EXPECT_THAT(old, IsExactly(before));
}

void swap_row(InOut x, Scalar row, InOut other) {
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    const Tile old = x.load({row, 0}, {1, 256});
    x.store({row + iota(1), 0}, other.load({0, 0}, {1, 256}));
    other.store({0, 0}, old);
  }
}

TEST_P(EveryBackend, OffsetsPassThirtyTwoBits) {
  constexpr int64_t kLast = int64_t{1} << 23;
  // Filling two gibibytes with poison would make the host really provide them.
  device().runtime().allocator().poison(false);
  {
    const Tensor x = Tensor::empty({kLast + 1, 256}, u8, device());
    const Tensor last = x.slice(0, kLast, kLast + 1);
    const Array first_values = whole_numbers({1, 256}, 0, 255, 1);
    const Array second_values = whole_numbers({1, 256}, 0, 255, 2);
    last.upload(first_values.to(device(), u8).to_bytes());
    const Tensor other = second_values.to(device(), u8);
    launch(swap_row, x, kLast, other);
    EXPECT_THAT(other, IsExactly(first_values));
    EXPECT_THAT(last, IsExactly(second_values));

    // Few elements, so indices are 32 bits wide, but the offset is not.
    launch(swap_row, x.slice(1, 0, 16), kLast, other.slice(1, 0, 16));
    EXPECT_THAT(other.slice(1, 0, 16),
                IsExactly(Array({1, 16}, {second_values.values.begin(), second_values.values.begin() + 16})));
  }
  device().release_cached_memory();
}

}  // namespace
}  // namespace weft::test
