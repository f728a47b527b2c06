// Operations that move or combine a tile's elements. The shapes range from less than a warp to many
// elements a thread.
#include <algorithm>
#include <cmath>
#include <limits>

#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;

Shape with(Shape values, size_t axis, int64_t value) {
  values[axis] = value;
  return values;
}

Array permute(const Array& a, const Shape& axes) {
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(a.shape[axis]);
  return tabulate(shape, [&](const Shape& i) {
    Shape source(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) source[axes[axis]] = i[axis];
    return at(a, source);
  });
}

/// Inclusive prefixes, or only the last of each line.
Array accumulate(const Array& a, size_t axis, bool all_prefixes,
                 const std::function<double(double, double)>& combine) {
  return tabulate(all_prefixes ? a.shape : with(a.shape, axis, 1), [&](const Shape& i) {
    double total = at(a, with(i, axis, 0));
    const int64_t count = all_prefixes ? i[axis] + 1 : a.shape[axis];
    for (int64_t k = 1; k < count; ++k) total = combine(total, at(a, with(i, axis, k)));
    return total;
  });
}

TEST_P(EveryBackend, TilesTranspose) {
  for (const int warps : {1, 8}) {
    probe(device(), warps, [&](Probe& p) {
      for (const Shape& shape :
           {Shape{2, 4}, Shape{1, 64}, Shape{16, 16}, Shape{4, 128}, Shape{32, 16 * warps}}) {
        const Array a = whole_numbers(shape, 0, 127, 1);
        for (const DType dtype : {u8, bf16, f32, i64})
          p.expect(p.input(a, dtype).transposed(), permute(a, {1, 0}));
      }
      const Array square = whole_numbers({32, 32}, -99, 99, 2);
      const Tile x = p.input(square);
      p.expect(x * 2 + (x + 1).transposed(),
               2 * square + map(permute(square, {1, 0}), [](double v) { return v + 1; }));
      p.expect((x > 0).transposed(), map(permute(square, {1, 0}), [](double v) { return v > 0; }));

      const Array block = whole_numbers({2, 8, 4, 16}, -999, 999, 3);
      const Tile y = p.input(block, i32);
      for (const Shape& axes : {Shape{3, 2, 1, 0}, Shape{1, 0, 2, 3}, Shape{0, 3, 1, 2}, Shape{2, 0, 3, 1}}) {
        p.expect(y.permuted(axes), permute(block, axes));
      }
      p.expect(y.permuted({1, 2, 3, 0}).permuted({0, 2, 1, 3}), permute(block, {1, 3, 2, 0}));
      p.expect(y.reshape({64, 16}).transposed().reshape({8, 128}),
               Array({8, 128}, permute(Array({64, 16}, block.values), {1, 0}).values));
    });
  }
}

void expect_slices_and_joins(Probe& p, const Shape& shape) {
  const Array a = whole_numbers(shape, -999, 999, 1);
  const Array b = whole_numbers(shape, -999, 999, 2);
  const Tile x = p.input(a);
  const Tile y = p.input(b);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t size = shape[axis];
    for (const int64_t extent : {int64_t{1}, size / 2}) {
      const int64_t start = size - extent;
      p.expect(x.slice(axis, start, extent), tabulate(with(shape, axis, extent), [&](const Shape& i) {
                 return at(a, with(i, axis, start + i[axis]));
               }));
    }
    p.expect(concat(x, -y, axis), tabulate(with(shape, axis, 2 * size), [&](const Shape& i) {
               return i[axis] < size ? at(a, i) : -at(b, with(i, axis, i[axis] - size));
             }));
    const Tile swapped = concat(x.slice(axis, size / 2, size / 2), x.slice(axis, 0, size / 2), axis);
    p.expect(swapped + y,
             b + tabulate(shape, [&](const Shape& i) { return at(a, with(i, axis, i[axis] ^ size / 2)); }));
  }
  const size_t last = shape.size() - 1;
  p.expect(join(x, y), tabulate(with(shape, last, 2 * shape[last]), [&](const Shape& i) {
             return at(i[last] % 2 == 0 ? a : b, with(i, last, i[last] / 2));
           }));
  const auto [even, odd] = split(x);
  p.expect(even - 2 * odd, tabulate(with(shape, last, shape[last] / 2), [&](const Shape& i) {
             return at(a, with(i, last, 2 * i[last])) - 2 * at(a, with(i, last, 2 * i[last] + 1));
           }));
}

TEST_P(EveryBackend, TilesSliceConcatenateSplitAndJoin) {
  probe(device(), 1, [](Probe& p) {
    for (const Shape& shape : {Shape{2}, Shape{4, 4}, Shape{2, 8, 16}}) expect_slices_and_joins(p, shape);
  });
  probe(device(), 4, [](Probe& p) {
    for (const Shape& shape : {Shape{8, 2}, Shape{512}, Shape{16, 64}}) expect_slices_and_joins(p, shape);
  });
}

TEST_P(EveryBackend, IotaAndLookupFollowTheirIndices) {
  probe(device(), 4, [](Probe& p) {
    p.expect(iota(1), Array({1}, {0}));
    p.expect(iota(1024).reshape({16, 64}).transposed(),
             tabulate({64, 16}, [](const Shape& i) { return i[1] * 64 + i[0]; }));
    p.expect(iota(32).column() * 100 + iota(8),
             tabulate({32, 8}, [](const Shape& i) { return i[0] * 100 + i[1]; }));
    p.expect(full({4, 2}, 7, i8).transposed(), Array::filled({2, 4}, 7));
    p.expect(p.input(whole_numbers({8}, 3, 3, 0)).slice(0, 5, 1).reshape({}) + 1, Array({}, {4}));

    const Array indices = whole_numbers({8, 64}, -300, 300, 1);
    const Tile positions = p.input(indices, i32);
    for (const auto& [size, dtype] : {std::pair{1, f32}, {16, f32}, {16, bf16}, {32, i64}, {256, u8}}) {
      const Array table = whole_numbers({size}, 0, 255, 2);
      const auto entry = [&](double i) { return table(static_cast<int64_t>(i) & (table.size(0) - 1)); };
      p.expect(lookup(p.input(table, dtype), positions), map(indices, entry));
    }
    p.expect(lookup(iota(16) * 3, p.input(Array({}, {21}), i32)), Array({}, {15}));
  });
}

void expect_reductions(Probe& p, const Shape& shape, DType dtype) {
  const Array a = whole_numbers(shape, -99, 99, 1);
  const Tile x = p.input(a, dtype);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    p.expect(sum(x, axis), accumulate(a, axis, false, std::plus<>()));
    // The result must reach every thread that broadcasts it.
    const Array top = accumulate(a, axis, false, [](double i, double j) { return std::max(i, j); });
    p.expect(x - max(x, axis),
             tabulate(shape, [&](const Shape& i) { return at(a, i) - at(top, with(i, axis, 0)); }));
    p.expect(argmax(x, axis), tabulate(top.shape, [&](const Shape& i) {
               int64_t first = 0;
               while (at(a, with(i, axis, first)) != at(top, i)) ++first;
               return first;
             }));
  }
  p.expect(min(x), Array({}, {std::ranges::min(a.values)}));
}

TEST_P(EveryBackend, ReductionsWorkOnEveryAxis) {
  probe(device(), 1, [](Probe& p) {
    expect_reductions(p, {1, 4}, f32);
    expect_reductions(p, {16, 32}, bf16);
    expect_reductions(p, {2, 4, 2, 8}, i64);
  });
  probe(device(), 4, [](Probe& p) {
    expect_reductions(p, {8, 2}, i32);
    expect_reductions(p, {2048}, f32);
    expect_reductions(p, {256, 4}, i8);
  });
  probe(device(), 16, [](Probe& p) {
    expect_reductions(p, {32}, f32);
    expect_reductions(p, {4, 16, 64}, f32);
  });
}

TEST_P(EveryBackend, ReductionsTakeAnyCombinerAndCountEachElementOnce) {
  probe(device(), 8, [](Probe& p) {
    const Array a = whole_numbers({8, 128}, 0, 9999, 1);
    const Tile x = p.input(a, u32);
    const auto exclusive_or = [](double i, double j) { return static_cast<int>(i) ^ static_cast<int>(j); };
    p.expect(reduce(x, -1, std::bit_xor<>()), accumulate(a, 1, false, exclusive_or));
    const Array large = map(a, [](double v) { return v > 9000; });
    p.expect(reduce(x > 9000, 0, std::bit_or<>()), accumulate(large, 0, false, std::logical_or<>()));
    p.expect(sum(x > 9000, 1), accumulate(large, 1, false, std::plus<>()));
    const auto saturating = [](const Scalar& i, const Scalar& j) { return minimum(i + j, 40000); };
    p.expect(reduce(x, 0, saturating),
             accumulate(a, 0, false, [](double i, double j) { return std::min(i + j, 4e4); }));

    const Tiles both = reduce({x.to(f32), x.to(i64) << 32}, 1, [](const Tiles& i, const Tiles& j) {
      return Tiles{minimum(i[0], j[0]), i[1] + j[1]};
    });
    p.expect(both[0], accumulate(a, 1, false, [](double i, double j) { return std::min(i, j); }));
    p.expect(both[1], 0x1p32 * accumulate(a, 1, false, std::plus<>()));

    const Array row = whole_numbers({1, 4}, 1, 9, 2);
    p.expect(sum(p.input(row).broadcast({64, 4}), 0), 64 * row);
    p.expect(sum(full({16, 2}, 3)), Array({}, {96}));
    p.expect(sum(sum(x.transposed(), 0), 1), Array({1, 1}, {inner(a, Array::filled(a.shape, 1))}));

    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const Tile odd = p.input(Array({2, 4}, {kNan, 1, kNan, 2, kNan, kNan, kNan, kNan}));
    p.expect(max(odd, 1), Array({2, 1}, {2, kNan}));
    p.expect(argmax(odd, 1), Array({2, 1}, {3, 0}));
  });
}

void expect_scans(Probe& p, const Shape& shape) {
  const Array a = whole_numbers(shape, -9, 9, 1);
  const Tile x = p.input(a, i32);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    p.expect(cumsum(x.to(f32), axis), accumulate(a, axis, true, std::plus<>()));
    // Sums that restart at each flag: this combiner does not commute.
    const Tiles runs = scan({x, x > 7}, axis, [](const Tiles& left, const Tiles& right) {
      return Tiles{where(right[1], right[0], left[0] + right[0]), left[1] | right[1]};
    });
    p.expect(runs[0],
             accumulate(a, axis, true, [](double total, double v) { return v > 7 ? v : total + v; }));
  }
}

TEST_P(EveryBackend, ScansKeepTheirOrderOnEveryAxis) {
  probe(device(), 1, [](Probe& p) {
    for (const Shape& shape : {Shape{1, 2}, Shape{128}, Shape{4, 8, 4}}) expect_scans(p, shape);
  });
  probe(device(), 4, [](Probe& p) {
    for (const Shape& shape : {Shape{16}, Shape{1024}, Shape{32, 32}}) expect_scans(p, shape);
  });
}

}  // namespace
}  // namespace weft::test
