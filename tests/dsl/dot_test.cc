// Operands are small whole numbers, so every product is exact whatever the order of its sum.
#include <algorithm>
#include <vector>

#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;

Array product(const Array& a, const Array& b) {
  return tabulate({a.size(0), b.size(1)}, [&](const Shape& i) {
    double total = 0;
    for (int64_t k = 0; k < a.size(1); ++k)
      total += a.values[i[0] * a.shape[1] + k] * b.values[k * b.shape[1] + i[1]];
    return total;
  });
}

Array transpose(const Array& a) {
  return tabulate({a.size(1), a.size(0)}, [&](const Shape& i) { return a(i[1], i[0]); });
}

Array small(int64_t rows, int64_t columns, uint32_t seed) {
  return whole_numbers({rows, columns}, -2, 2, seed);
}

struct Tiling {
  int64_t m;
  int64_t n;
  int64_t k;
  int stages;
  Schedule schedule;
  bool operator==(const Tiling&) const = default;
};

void multiply(In a, In b, Out c, const Tiling& t) {
  for (auto [n, m] : tiles(c.size(1), t.n, c.size(0), t.m).scheduled(t.schedule)) {
    Tile acc = zeros({t.m, t.n});
    for (Scalar k : range(0, a.size(1), t.k).pipelined(t.stages)) {
      acc = dot(a.load({m, k}, {t.m, t.k}), b.load({k, n}, {t.k, t.n}), acc);
    }
    c.store({m, n}, acc);
  }
}

/// `orders` has "r" or "c" for each of a, b and c: whether it lies row by row or column by column.
void expect_product(Device device, DType dtype, const Shape& mnk, const std::string& orders,
                    const Tiling& tiling) {
  const auto place = [&](const Array& values, DType type, char order) {
    return order == 'r' ? values.to(device, type) : transpose(values).to(device, type).transposed();
  };
  const Array a = small(mnk[0], mnk[2], 1);
  const Array b = small(mnk[2], mnk[1], 2);
  const Tensor c = place(Array::filled({mnk[0], mnk[1]}, -1), f32, orders[2]);
  launch(multiply, place(a, dtype, orders[0]), place(b, dtype, orders[1]), c, tiling);
  EXPECT_THAT(c, IsExactly(product(a, b)))
      << to_string(dtype) << " " << to_string(mnk) << " " << orders << " in tiles of "
      << to_string(Shape{tiling.m, tiling.n, tiling.k});
}

TEST_P(EveryBackend, DotTakesOperandsInEitherOrder) {
  for (const char* orders : {"rrr", "rcr", "crc", "ccr"}) {
    expect_product(device(), bf16, {136, 72, 200}, orders, {64, 64, 64, 3, {.warps = 4}});
    expect_product(device(), f32, {72, 40, 52}, orders, {32, 32, 16, 2, {.warps = 4}});
  }
}

TEST_P(EveryBackend, DotWorksUnderEverySchedule) {
  expect_product(device(), f16, {200, 136, 136}, "rcr", {128, 128, 64, 4, {.warps = 8, .persistent = true}});
  expect_product(device(), bf16, {200, 136, 72}, "rrr", {64, 128, 32, 4, {.warps = 4, .ping_pong = true}});
  expect_product(device(), bf16, {72, 136, 72}, "crr", {64, 128, 16, 2, {.warps = 8}});
  expect_product(device(), f16, {72, 40, 72}, "rrr", {64, 16, 32, 0, {.warps = 4}});
  expect_product(device(), bf16, {40, 24, 40}, "rcr", {16, 8, 16, 2, {.warps = 1}});
  expect_product(device(), bf16, {40, 72, 40}, "rrr", {32, 32, 32, 1, {.warps = 2}});
}

TEST_P(EveryBackend, DotTakesUnalignedAndEmptyOperands) {
  expect_product(device(), bf16, {67, 35, 41}, "rcr", {64, 32, 32, 3, {.warps = 4}});
  expect_product(device(), f32, {5, 3, 7}, "rrr", {2, 4, 2, 2, {.warps = 4}});
  expect_product(device(), bf16, {16, 16, 0}, "rrr", {64, 64, 64, 3, {.warps = 4}});
}

TEST_P(EveryBackend, DotTakesTilesOfAnyShape) {
  for (const DType dtype : {f32, bf16}) {
    probe(device(), 4, [&](Probe& p) {
      for (const Shape& s : {Shape{1, 1, 1}, Shape{1, 64, 8}, Shape{8, 1, 32}, Shape{4, 8, 1},
                             Shape{16, 16, 16}, Shape{64, 32, 16}}) {
        const Array a = small(s[0], s[2], 1);
        const Array b = small(s[2], s[1], 2);
        const Array c = small(s[0], s[1], 3);
        const Tile start = p.input(c);
        p.expect(dot(p.input(a, dtype), p.input(b, dtype), start), product(a, b) + c);
        p.expect(start, c);
      }
    });
  }
}

TEST_P(EveryBackend, DotOfF32KeepsEveryBit) {
  probe(device(), 4, [](Probe& p) {
    const Array a = whole_numbers({64, 16}, 1 << 23, (1 << 24) - 1, 1);
    const Tile identity = (iota(16).column() == iota(16)).to(f32);
    p.expect(dot(p.input(a), identity), a);
    const Array rounded =
        map(a, [](double v) { return from_half_bits(to_half_bits(static_cast<float>(v), bf16), bf16); });
    p.expect(dot(p.input(a).to(bf16).to(f32), identity), rounded);
    p.expect(dot(p.input(a).to(bf16), identity.to(bf16)), rounded);
  });
}

TEST_P(EveryBackend, DotInTf32KeepsElevenBits) {
  // On Hopper, 64 rows go to wgmma, whose tiles in shared memory differ with the depth.
  for (const auto& [rows, depth, warps] : {std::tuple{16, 32, 4}, {64, 16, 4}, {64, 64, 8}, {128, 32, 4}}) {
    probe(device(), warps, [&, m = rows, k = depth](Probe& p) {
      const auto tf32_dot = [](const Tile& a, const Tile& b) { return dot(a, b, 0, Precision::tf32); };
      const Array a = whole_numbers({m, k}, -2047, 2047, 1);
      const Array b = small(k, 32, 2);
      const auto identity = [](int64_t size) { return (iota(size).column() == iota(size)).to(f32); };
      p.expect(tf32_dot(tf32_dot(p.input(a), identity(k)), p.input(b)), product(a, b));
      const Array odd = Array::filled({m, 16}, 4099);
      const Array rounded = Array::filled({m, 16}, is_gpu(GetParam()) ? 4100 : 4099);
      p.expect(tf32_dot(p.input(odd), identity(16)), rounded);
      p.expect(tf32_dot(identity(m), p.input(odd)), rounded);
    });
  }
}

TEST_P(EveryBackend, DotTakesComputedOperandsAndFeedsAnything) {
  for (const auto& [dtype, warps] : {std::pair{bf16, 4}, {f16, 2}, {f32, 8}}) {
    probe(device(), warps, [type = dtype](Probe& p) {
      const Array a = small(64, 32, 1);
      const Array b = small(32, 32, 2);
      const Array ab = product(a, b);
      const Tile x = p.input(a, type);
      const Tile y = p.input(b, type);
      const Tile xy = dot(x, y);
      p.expect(dot(xy.to(type), y.transposed(), 1),
               map(product(ab, transpose(b)), [](double v) { return v + 1; }));
      p.expect(dot(xy.to(type).transposed(), (x * 2).to(type)), 2 * product(transpose(ab), a));
      p.expect(dot(x, y, dot(x, y.transposed(), xy * 3)), 4 * ab + product(a, transpose(b)));
      p.expect(dot(x.slice(1, 16, 16), y.slice(0, 16, 16), dot(x.slice(1, 0, 16), y.slice(0, 0, 16))), ab);
      p.expect(sum(xy, 1), product(ab, Array::filled({32, 1}, 1)));
      p.expect(sum(xy, 0), product(Array::filled({1, 64}, 1), ab));
      p.expect(xy + x + iota(32),
               tabulate(ab.shape, [&](const Shape& i) { return at(ab, i) + at(a, i) + i[1]; }));
      p.expect(split(xy).second, tabulate({64, 16}, [&](const Shape& i) { return ab(i[0], 2 * i[1] + 1); }));
    });
  }
}

/// out = Σ over tiles of keys of relu(q·kᵀ)·k, for gathered q: a loop with two products that share a load.
void chain(In q, In picks, In keys, Out out, const Schedule& schedule) {
  for (Scalar m : tiles(picks.size(0), 64).scheduled(schedule)) {
    const Tile queries = q.load({picks.load({m}, {64}, -1), 0}, {64, 32});
    Tile acc = zeros({64, 32});
    for (Scalar n : range(0, keys.size(0), 32).pipelined(3)) {
      const Tile k = keys.load({n, 0}, {32, 32});
      acc = dot(maximum(dot(queries, k.transposed()), 0).to(k.dtype()), k, acc);
    }
    out.store({m, 0}, acc);
  }
}

TEST_P(EveryBackend, ALoopMayHoldSeveralDots) {
  const Array q = small(50, 24, 1);
  const Array picks = whole_numbers({150}, -1, 49, 2);
  const Array keys = small(140, 24, 3);
  const Array gathered = tabulate({150, 24}, [&](const Shape& i) {
    return picks(i[0]) < 0 ? 0 : q(static_cast<int64_t>(picks(i[0])), i[1]);
  });
  const Array expected =
      product(map(product(gathered, transpose(keys)), [](double v) { return std::max(v, 0.0); }), keys);
  for (const auto& [dtype, schedule] :
       {std::pair{bf16, Schedule{.warps = 4}}, {f16, {.warps = 4, .ping_pong = true}}, {f32, {.warps = 4}}}) {
    const Tensor out = Tensor::empty(expected.shape, f32, device());
    launch(chain, q.to(device(), dtype), picks.to(device(), i32), keys.to(device(), dtype), out, schedule);
    EXPECT_THAT(out, IsExactly(expected)) << to_string(dtype);
  }
}

/// Like `chain`, but both products take a computed operand of one size, and a wait for a load lies between
/// them. The first operand is the same in every iteration, wholly or in its left half.
void chain_of_computed(In q, In keys, In values, Out out, bool wholly) {
  for (Scalar m : tiles(q.size(0), 64).scheduled({.warps = 4})) {
    const Tile queries = (2 * q.load({m, 0}, {64, 64})).to(q.dtype());
    Tile acc = zeros({64, 64});
    for (Scalar n : range(0, keys.size(0), 64).pipelined(2)) {
      const Tile k = keys.load({n, 0}, {64, 64});
      const Tile scores = dot(wholly ? queries : where(iota(64) < 32, queries, k), k.transposed());
      acc = dot(minimum(abs(scores), 99).to(k.dtype()), values.load({n, 0}, {64, 64}), acc);
    }
    out.store({m, 0}, acc);
  }
}

// See jit/cuda/passes/steady_operands.h.
TEST_P(EveryBackend, ALoopKeepsAnOperandThatItDoesNotChange) {
  const Array q = small(64, 64, 1);
  const Array keys = small(256, 64, 2);
  const Array values = small(256, 64, 3);
  for (const bool wholly : {true, false}) {
    const Array weights = tabulate({64, 256}, [&](const Shape& i) {
      double score = 0;
      for (int64_t c = 0; c < 64; ++c)
        score += (wholly || c < 32 ? 2 * q(i[0], c) : keys(i[1] / 64 * 64 + i[0], c)) * keys(i[1], c);
      return std::min(std::abs(score), 99.0);
    });
    const Tensor out = Tensor::empty({64, 64}, f32, device());
    launch(chain_of_computed, q.to(device(), bf16), keys.to(device(), bf16), values.to(device(), bf16), out,
           wholly);
    EXPECT_THAT(out, IsExactly(product(weights, values))) << wholly;
  }
}

/// y = w·x, where each byte of `packed` holds two indices into `table`.
void multiply_packed(In packed, In table, In x, Out y) {
  const Tile levels = table.load({0}, {16});
  for (auto [m, n] : tiles(y.size(0), 64, y.size(1), 16)) {
    Tile acc = zeros({64, 16});
    for (Scalar k : range(0, x.size(0), 64).pipelined(3)) {
      const Tile bytes = packed.load({m, k / 2}, {64, 32});
      acc = dot(lookup(levels, join(bytes >> 4, bytes & 15)).to(x.dtype()), x.load({k, n}, {64, 16}), acc);
    }
    y.store({m, n}, acc);
  }
}

TEST_P(EveryBackend, DotTakesAnOperandDecodedFromPackedBytes) {
  const Array packed = whole_numbers({72, 80}, 0, 255, 1);
  const Array table = whole_numbers({16}, -8, 8, 2);
  const Array x = small(160, 24, 3);
  const Array w = tabulate({72, 160}, [&](const Shape& i) {
    return table(static_cast<int64_t>(packed(i[0], i[1] / 2)) >> (i[1] % 2 == 0 ? 4 : 0) & 15);
  });
  const Tensor y = Tensor::empty({72, 24}, f32, device());
  launch(multiply_packed, packed.to(device(), u8), table.to(device()), x.to(device(), bf16), y);
  EXPECT_THAT(y, IsExactly(product(w, x)));
}

TEST_P(EveryBackend, DotSeesAnOperandThatChangedBetweenLaunches) {
  // The sum is longer than the CPU's cache of packed tiles.
  const Array a = small(40, 600, 1);
  const Tensor b = Tensor::empty({600, 16}, f32, device());
  const Tensor c = Tensor::empty({40, 16}, f32, device());
  uint32_t seed = 0;
  for (const int64_t depth : {600, 16, 16}) {
    const Array values = small(depth, 16, ++seed);
    b.slice(0, 0, depth).upload(values.to(device()).to_bytes());
    const Tensor left = a.to(device()).slice(1, 0, depth);
    launch(multiply, left, b.slice(0, 0, depth), c, Tiling{8, 16, 8, 2, {.warps = 1}});
    EXPECT_THAT(c, IsExactly(product(left, values)));
  }
}

}  // namespace
}  // namespace weft::test
