#include "weft/ops/quant/codec.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/fp8/quantize.h"
#include "weft/ops/quant/check_packed.h"
#include "weft/ops/quant/packed_tiles.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kLargestBlock = 16384;

/// The largest f32 that is no nearer to the next code than to this one.
float upper_border(size_t code) {
  const double middle = (double{kNf4Book.at(code)} + kNf4Book.at(code + 1)) / 2;
  const auto rounded = static_cast<float>(middle);
  return rounded > middle ? std::nextafter(rounded, -1.0F) : rounded;
}

void note_faults(const Out& faults, const Tile& values) {
  const Scalar any = max(where(is_finite(values), 0, 1));
  when(any > 0, [&] { faults.atomic_max_at({0}, any); });
}

/// Each row of `blocks` is one block. Its padding is zeros, whose code also fills an odd last byte.
void encode_nf4_kernel(In blocks, Out codes, Out scales, Out faults, const RowTile& tile) {
  for (Scalar first : tiles(blocks.size(0), tile.rows).warps(tile.warps)) {
    const Tile values = blocks.load({first, 0}, tile.shape()).to(f32);
    note_faults(faults, values);
    const Tile scale = max(abs(values), 1);
    const Tile unit = values / where(scale > 0, scale, 1);
    Tile code = zeros(tile.shape(), i32);
    for (size_t c = 0; c + 1 < kNf4Book.size(); ++c) code += unit > upper_border(c);
    const auto [even, odd] = split(code);
    codes.store({first, 0}, even << 4 | odd);
    scales.store({first, 0}, scale);
  }
}

/// Codes [a,8b] as words [a,b].
Tile awq_words(const Tile& codes) {
  const Shape words{codes.extent(0), codes.extent(1) / 8};
  return sum(codes.to(i32).reshape({words[0], words[1], 8}) << nibble_shifts(Scheme::awq), 2).reshape(words);
}

/// `weights` is [E,N,G,g], and `codes` [E,G,g,N/8].
void encode_awq_kernel(In weights, Out codes, Out zero_points, Out scales, Out faults, const RowTile& tile) {
  // As in AutoAWQ, so that a group of zeros has a scale to divide by.
  constexpr float kLeastRange = 1e-5F;
  const auto nearest = [](const Tile& x) { return floor(x + 0.5F); };
  for (auto [expert, across, group] :
       grid(weights.size(0), ceil_div(weights.size(1), tile.rows), weights.size(2)).warps(tile.warps)) {
    const Scalar n = across * tile.rows;
    const Tile values = weights[expert].select(1, group).load({n, 0}, tile.shape()).to(f32).transposed();
    const Tile low = minimum(min(values, 0), 0);
    const Tile range = maximum(maximum(max(values, 0), 0) - low, kLeastRange);
    const Tile scale = (range / 15).to(scales.dtype());
    note_faults(faults, values + scale);
    const Tile zero = clamp(nearest(-low / scale), 0, 15);
    codes[expert][group].store({0, n / 8}, awq_words(clamp(nearest(values / scale) + zero, 0, 15)));
    zero_points[expert].store({group, n / 8}, awq_words(zero));
    scales[expert].store({group, n}, scale);
  }
}

void encode_fp8_kernel(In weights, Out codes, Out scales, Out faults, int64_t block) {
  for (auto [expert, i, j] : grid(scales.size(0), scales.size(1), scales.size(2)).warps(8)) {
    const Indices origin{i * block, j * block};
    const Tile values = weights[expert].load(origin, {block, block}).to(f32);
    note_faults(faults, values);
    const Fp8Tile tile = quantize_fp8(values, max(abs(values)));
    codes[expert].store(origin, tile.codes);
    scales.store_at({expert, i, j}, tile.scale);
  }
}

/// Each row of `blocks` is one block.
void encode_mxfp4_kernel(In blocks, Out codes, Out scales, Out faults, const RowTile& tile) {
  // The largest code is 1.5·2². A mantissa above 1.5 carries into the exponent when this is added.
  constexpr int32_t kCarry = (1 << 22) - 1;
  for (Scalar first : tiles(blocks.size(0), tile.rows).warps(tile.warps)) {
    const Tile values = blocks.load({first, 0}, tile.shape()).to(f32);
    note_faults(faults, values);
    const Tile exponent = clamp(((max(abs(values), 1).bitcast(i32) + kCarry) >> 23) - 2, 1, 253);
    const Tile magnitude = abs(values) * power_of_two(254 - exponent);
    Tile code = where(values < 0, 8, 0);
    for (size_t c = 0; c < 7; ++c) {
      const float middle = (kE2m1Book.at(c) + kE2m1Book.at(c + 1)) / 2;
      code += c % 2 == 0 ? magnitude > middle : magnitude >= middle;
    }
    const auto [even, odd] = split(code);
    codes.store({first, 0}, odd << 4 | even);
    scales.store({first, 0}, exponent);
  }
}

void decode_kernel(const PackedIn& weights, Scalar row, Scalar column, std::optional<In> offsets, Out out,
                   const RowTile& tile) {
  // Tiles of the weights start at multiples of their extents, so the first may start before `out`.
  const auto count = [&](const Scalar& first, int dimension, int64_t extent) {
    return ceil_div(first % extent + out.size(dimension), extent);
  };
  for (const auto at : grid(out.size(0), count(row, 1, tile.rows), count(column, 2, tile.columns))) {
    const Scalar n = (row / tile.rows + at[1]) * tile.rows;
    const Scalar k = (column / tile.columns + at[2]) * tile.columns;
    when(offsets ? offsets->at({at[0] + 1}) > offsets->at({at[0]}) : Scalar(true), [&] {
      out[at[0]].store({n - row, k - column}, weights.load({at[0], n, k}, tile.shape(), out.dtype()));
    });
  }
}

void check_weights(Check& check, const Tensor& weights, int64_t block) {
  check.floats("weights", weights, {Check::kAny, Check::kAny, Check::kAny});
  check.within("the block's size", static_cast<double>(block), 1, kLargestBlock);
}

}  // namespace

int64_t default_block(Scheme scheme) {
  switch (scheme) {
    case Scheme::nf4: return kNf4Block;
    case Scheme::awq: return kAwqGroup;
    case Scheme::fp8: return kFp8Block;
    case Scheme::mxfp4: return kMxfp4Block;
  }
  throw InternalError("default_block: no such scheme");
}

PackedWeights encode_nf4(const Tensor& weights, int64_t block) {
  Check check("encode_nf4");
  check_weights(check, weights, block);
  PackedWeights packed = empty_packed(Scheme::nf4, weights.shape(), block, f32, weights.device());
  const Tensor values = contiguous(weights).reshape({-1});
  const Tensor faults = Tensor::zeros({1}, i32, weights.device());
  const auto encode_blocks = [&](int64_t first, int64_t count, int64_t length) {
    if (count == 0 || length == 0) return;
    const auto rows = [&](const Tensor& flat, int64_t stride, int64_t width) {
      return flat.reshape({-1})
          .slice(0, first * stride, first * stride + count * width)
          .reshape({count, width});
    };
    launch(encode_nf4_kernel, rows(values, block, length), rows(packed.codes, block / 2, ceil_div(length, 2)),
           rows(packed.scales, 1, 1), faults, whole_row_tile(weights.device(), block, /*per_thread=*/16));
  };
  encode_blocks(0, values.elements() / block, block);
  encode_blocks(values.elements() / block, 1, values.elements() % block);
  if (faults.to_integers()[0] != 0) throw ValueError(check.message("a weight is NaN or infinite"));
  return packed;
}

PackedWeights encode_awq(const Tensor& weights, int64_t group, DType scale_dtype) {
  Check check("encode_awq");
  check_weights(check, weights, group);
  PackedWeights packed = empty_packed(Scheme::awq, weights.shape(), group, scale_dtype, weights.device());
  check_packed(check, "the result", packed);
  const Tensor faults = Tensor::zeros({1}, i32, weights.device());
  RowTile tile = whole_row_tile(weights.device(), group, /*per_thread=*/16);
  tile.rows = std::max<int64_t>(tile.rows, 8);
  launch(encode_awq_kernel, contiguous(weights).reshape({packed.experts(), packed.outputs(), -1, group}),
         packed.codes.reshape({packed.experts(), -1, group, packed.outputs() / 8}), packed.zeros,
         packed.scales, faults, tile);
  if (faults.to_integers()[0] != 0) {
    throw ValueError(
        check.message("a weight is NaN, infinite, or too large for a scale in " + to_string(scale_dtype)));
  }
  return packed;
}

PackedWeights encode(const Tensor& weights, Scheme scheme, int64_t block) {
  if (scheme == Scheme::nf4) return encode_nf4(weights, block);
  if (scheme == Scheme::awq) return encode_awq(weights, block);
  Check check("encode");
  check_weights(check, weights, block);
  PackedWeights packed = empty_packed(scheme, weights.shape(), block, f32, weights.device());
  const Tensor faults = Tensor::zeros({1}, i32, weights.device());
  if (scheme == Scheme::fp8) {
    check.within("the side of an FP8 block", static_cast<double>(block), 1, kFp8Block);
    launch(encode_fp8_kernel, weights, packed.codes, packed.scales, faults, block);
  } else {
    launch(encode_mxfp4_kernel, contiguous(weights).reshape({-1, block}),
           packed.codes.reshape({-1, block / 2}), packed.scales.reshape({-1, 1}), faults,
           whole_row_tile(weights.device(), block, /*per_thread=*/16));
  }
  if (faults.to_integers()[0] != 0) throw ValueError(check.message("a weight is NaN or infinite"));
  return packed;
}

Tensor decode(const PackedWeights& weights, DType dtype) {
  Check check("decode");
  check_packed(check, "weights", weights);
  Tensor out = Tensor::empty(weights.shape, dtype, weights.codes.device());
  decode_into(weights, 0, 0, out);
  return out;
}

void decode_into(const PackedWeights& weights, int64_t row, int64_t column, const Tensor& out,
                 const Tensor& offsets) {
  Check check("decode");
  check_packed(check, "weights", weights);
  check.floats("out", out, {weights.experts(), Check::kAny, Check::kAny});
  check.within("row", static_cast<double>(row), 0, static_cast<double>(weights.outputs() - out.size(1)));
  check.within("column", static_cast<double>(column), 0, static_cast<double>(weights.inputs() - out.size(2)));
  if (offsets.defined()) check.tensor("offsets", offsets, {weights.experts() + 1}, i32);
  launch(decode_kernel, PackedArgument(weights), row, column, offsets, out,
         RowTile{.rows = has_tiles(weights) ? 32 : 16, .columns = 64});
}

}  // namespace weft::ops
