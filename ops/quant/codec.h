// Quantization of float weights [E,N,K] into packed ones, and dequantization.
#pragma once

#include <cstdint>

#include "weft/ops/quant/packed_weights.h"

namespace weft::ops {

constexpr int64_t kNf4Block = 64;
constexpr int64_t kAwqGroup = 128;
constexpr int64_t kMxfp4Block = 32;

/// The block that a scheme has unless another is asked for.
int64_t default_block(Scheme scheme);

// Encoders take blocks of up to 16384 values. They wait for the device, to refuse weights that are not
// finite.

/// Each value over its block's largest magnitude becomes the nearest code, or the lower of two.
PackedWeights encode_nf4(const Tensor& weights, int64_t block = kNf4Block);

/// Rounds to the nearest of 16 even steps that span a group's values and zero. That gives AWQ's layout, but
/// none of its calibration on activations.
PackedWeights encode_awq(const Tensor& weights, int64_t group = kAwqGroup, DType scale_dtype = f16);

/// Encodes by any scheme, NF4 and AWQ with the defaults above. In FP8 a block's largest magnitude becomes the
/// largest code. In MXFP4 its scale is the least that clips no value, and a tie goes to the even code. So
/// weights that were decoded from MXFP4 keep their values.
PackedWeights encode(const Tensor& weights, Scheme scheme, int64_t block);

/// A dense copy, without the bias.
Tensor decode(const PackedWeights& weights, DType dtype);

/// Fills a float `out` [E,n,k] with the weights from `row` and `column` of each expert. With the `offsets` of
/// RowGroups, an expert that has no rows is left as it is.
void decode_into(const PackedWeights& weights, int64_t row, int64_t column, const Tensor& out,
                 const Tensor& offsets = {});

}  // namespace weft::ops
