#include "weft/ops/fp8/quantize.h"

#include "weft/jit/launch.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::ops {
namespace {

using namespace dsl;

void quantize_rows(In x, Out codes, Out scales) {
  constexpr int64_t kRows = 32;
  for (auto [m, k] : tiles(x.size(0), kRows, x.size(1), kFp8Block)) {
    const Tile values = x.load({m, k}, {kRows, kFp8Block});
    const Fp8Tile tile = quantize_fp8(values, max(abs(values), 1));
    codes.store({m, k}, tile.codes);
    scales.store({m, k / kFp8Block}, tile.scale);
  }
}

void quantize_blocks(In w, Out codes, Out scales) {
  for (auto [e, i, j] : grid(scales.size(0), scales.size(1), scales.size(2)).warps(8)) {
    const Indices origin{i * kFp8Block, j * kFp8Block};
    const Tile values = w[e].load(origin, {kFp8Block, kFp8Block});
    const Fp8Tile tile = quantize_fp8(values, max(abs(values)));
    codes[e].store(origin, tile.codes);
    scales.store_at({e, i, j}, tile.scale);
  }
}

void copy_blocks(In from, Out to) {
  for (auto [e, i, j] :
       grid(to.size(0), ceil_div(to.size(1), kFp8Block), ceil_div(to.size(2), kFp8Block)).warps(8)) {
    const Indices origin{i * kFp8Block, j * kFp8Block};
    to[e].store(origin, from[e].load(origin, {kFp8Block, kFp8Block}));
  }
}

/// Rows start at multiples of 16 bytes, as TMA needs, whatever their length.
Tensor empty_with_aligned_rows(Shape shape, DType dtype, Device device) {
  const int64_t columns = shape.back();
  shape.back() = round_up(columns, 16 / size_of(dtype));
  return Tensor::empty(shape, dtype, device).slice(-1, 0, columns);
}

}  // namespace

Fp8Tile quantize_fp8(const Tile& values, const Tile& largest) {
  // With this floor a block of zeros has a scale too, and the product of two scales is a normal number.
  constexpr float kLeastScale = 0x1p-60F;
  const Tile scale = maximum(largest * (1 / ir::info(e4m3).largest), kLeastScale);
  return {(values * reciprocal(scale)).to(e4m3), scale};
}

Fp8Rows Fp8Rows::empty(int64_t rows, int64_t columns, Device device) {
  return {empty_with_aligned_rows({rows, columns}, e4m3, device),
          empty_with_aligned_rows({ceil_div(columns, kFp8Block), rows}, f32, device).transposed()};
}

Fp8Rows quantize_fp8_rows(const Tensor& x) {
  Check("quantize_fp8_rows").floats("x", x, {Check::kAny, Check::kAny});
  Fp8Rows rows = Fp8Rows::empty(x.size(0), x.size(1), x.device());
  launch(quantize_rows, x, rows.codes, rows.scales);
  return rows;
}

Fp8Weights quantize_fp8_weights(const Tensor& w) {
  Check("quantize_fp8_weights").floats("w", w, {Check::kAny, Check::kAny, Check::kAny});
  const Shape blocks{w.size(0), ceil_div(w.size(1), kFp8Block), ceil_div(w.size(2), kFp8Block)};
  Fp8Weights weights{empty_with_aligned_rows(w.shape(), e4m3, w.device()),
                     Tensor::empty(blocks, f32, w.device())};
  launch(quantize_blocks, w, weights.codes, weights.scales);
  return weights;
}

Fp8Weights in_fp8(const Fp8Weights& w) {
  if (!w.scales.defined()) return quantize_fp8_weights(w.codes);
  if (w.codes.strides()[2] == 1) return w;
  const Tensor codes = empty_with_aligned_rows(w.codes.shape(), e4m3, w.codes.device());
  launch(copy_blocks, w.codes, codes);
  return {codes, contiguous(w.scales)};
}

}  // namespace weft::ops
