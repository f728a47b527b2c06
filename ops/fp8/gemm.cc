// Scales change with each block of K, but the tensor cores only add. A second accumulator, into which each
// block's product is scaled, would halve the tile. So the one accumulator counts in units of the current
// block's scale, and is multiplied by the ratio of two scales between blocks. After the last block the unit
// is 1.
#include "weft/ops/fp8/gemm.h"

#include <optional>

#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/check.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void fp8_gemm(In x, In x_scales, std::optional<In> sources, In w, In w_scales,
              const std::vector<TermIn>& terms, std::optional<In> list, InOut y, bool accumulate,
              const GemmConfig& c) {
  for (const GroupTile tile : row_tiles(list, y.size(0), y.size(1), c)) {
    const GroupRows left(x, sources, tile.rows);
    const GroupRows left_scales(x_scales, sources, tile.rows);
    const Tile at = left.index(tile.m, c.m);
    const auto codes = [&](const Scalar& k) {
      return Pair{left.load({at, k}, {c.m, c.k}), w[tile.group].load({tile.n, k}, {c.n, c.k}).transposed()};
    };
    const auto scales = [&](const Scalar& k) {
      return Pair{
          left_scales.load({at, k / kFp8Block}, {c.m, 1}),
          w_scales[tile.group].load({tile.n / kFp8Block, k / kFp8Block}, {ceil_div(c.n, kFp8Block), 1})};
    };
    Tile acc = block_scaled_sum(x.size(1), codes, scales, c);
    add_terms(acc, terms, c, tile.group, tile.rows.begin + tile.m, tile.n);
    deposit(y.slice(tile.rows), {tile.m, tile.n}, acc, accumulate);
  }
}

void multiply_fp8(const GemmRows& x, const Fp8Weights& w, const LowRankTerms& terms, const Destination& out) {
  const int64_t rows = x.count();
  const int64_t n = w.codes.size(1);
  tune::run({x.grouped()      ? "fp8_grouped_matmul"
             : out.accumulate ? "fp8_matmul_add"
                              : "fp8_matmul",
             w.codes.shape(),
             {rows},
             {x.matrix, x.sources, w.codes},
             {out.tensor},
             gemm_flops(rows, n, w.codes.size(2))},
            x.configs(x.grouped() ? GemmKind::grouped : GemmKind::dense, e4m3, n),
            [&](const GemmConfig& c, const tune::Tensors& to) {
              launch(fp8_gemm, x.matrix, x.scales, x.sources, w.codes, w.scales, terms, x.tiles(c), to[0],
                     out.accumulate, c);
            });
}

Tensor check_and_multiply(Check& check, const GemmRows& x, const Fp8Weights& w, DType dtype) {
  check.tensor("x's codes", x.matrix, {Check::kAny, Check::kAny}, e4m3);
  const int64_t matrices = x.grouped() ? x.groups.count() : 1;
  const int64_t blocks = ceil_div(x.matrix.size(1), kFp8Block);
  check.tensor("x's scales", x.scales, {x.matrix.size(0), blocks}, f32);
  check.tensor("w's codes", w.codes, {matrices, Check::kAny, x.matrix.size(1)}, e4m3);
  check.tensor("w's scales", w.scales, {matrices, ceil_div(w.codes.size(1), kFp8Block), blocks}, f32);
  if (x.sources.defined()) {
    check.tensor("sources", x.sources, {x.count()}, i32);
  } else {
    check.shape("x's codes", x.matrix, {x.count(), Check::kAny});
  }
  Tensor y = Tensor::empty({x.count(), w.codes.size(1)}, dtype, x.matrix.device());
  check.floats("the result", y, y.shape());
  multiply_fp8(x, w, {}, {y});
  return y;
}

}  // namespace

Tile block_scaled_sum(const Scalar& depth, const TileLoader& codes, const TileLoader& scales,
                      const GemmConfig& c) {
  // A scale far below an earlier one would overflow the accumulator, so it is raised to this share of the
  // largest. The error is far below the rounding of that larger block.
  constexpr float kLeastShare = 0x1p-30F;
  constexpr float kLeastUnit = 0x1p-120F;
  const auto combined = [](const Pair& loaded) { return loaded.first * loaded.second.row(); };

  Tile unit = maximum(combined(scales(0)), kLeastUnit);
  Tile least = maximum(unit * kLeastShare, kLeastUnit);
  const Shape parts{c.m, unit.extent(1), c.n / unit.extent(1)};
  Tile acc = zeros({c.m, c.n});
  for (Scalar k : range(0, depth, kFp8Block).pipelined(c.stages)) {
    const auto [a, b] = codes(k);
    const Pair next_scales = scales(k + kFp8Block);
    const Tile sum = dot(a, b, acc);
    // The tensor cores are at work while the ratio is computed.
    const Tile next = where(k + kFp8Block < depth, maximum(combined(next_scales), least), 1.0F);
    const Tile ratio = unit * reciprocal(next);
    unit = next;
    least = maximum(least, next * kLeastShare);
    acc = (sum.reshape(parts) * ratio.reshape({parts[0], parts[1], 1})).reshape(acc.shape());
  }
  return acc;
}

Tensor fp8_matmul(const Fp8Rows& x, const Fp8Weights& w, DType dtype) {
  Check check("fp8_matmul");
  return check_and_multiply(check, {.matrix = x.codes, .scales = x.scales}, w, dtype);
}

Tensor fp8_grouped_matmul(const Fp8Rows& x, const Fp8Weights& w, const RowGroups& groups, DType dtype,
                          const Tensor& sources) {
  Check check("fp8_grouped_matmul");
  check.present("groups", groups.offsets());
  return check_and_multiply(check, {x.codes, groups, sources, x.scales}, w, dtype);
}

void matmul_in_fp8(const GemmRows& x, const Fp8Weights& w, const LowRankTerms& terms,
                   const Destination& out) {
  multiply_fp8(in_fp8(x), in_fp8(w), terms, out);
}

GemmRows in_fp8(const GemmRows& x) {
  if (x.scales.defined()) return x;
  const auto [codes, scales] = quantize_fp8_rows(x.matrix);
  return {codes, x.groups, x.sources, scales};
}

}  // namespace weft::ops
