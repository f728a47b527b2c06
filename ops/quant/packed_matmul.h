// Grouped GEMMs with quantized weights, of which no dense copy is made. They accumulate in f32. Where
// `sources` (i32 [R]) is given, row r of the float operand is its row sources[r].
#pragma once

#include <cstdint>

#include "weft/ops/matmul/row_groups.h"
#include "weft/ops/quant/packed_weights.h"

namespace weft::ops {

/// Where weights are dequantized. A failure is not retried on the other path.
struct Decoding {
  enum class Path : uint8_t {
    automatic,  ///< `fused` for f16 and bf16, else `rows`.
    fused,      ///< In the GEMM, between the load and the tensor cores. Only for f16 and bf16.
    rows,       ///< Into a buffer that holds each expert's weights for `tile_rows` of the result's columns.
  };
  Path path = Path::automatic;
  int64_t tile_rows = 128;
};

/// y[r] = W[e(r)]·x[r] for x [R,K], in x's dtype. A bias is added after that is rounded.
Tensor packed_matmul(const Tensor& x, const PackedWeights& weights, const RowGroups& groups,
                     const Tensor& sources = {}, const Decoding& decoding = {});

/// dx[r] = W[e(r)]ᵀ·dy[r] for dy [R,N], in dy's dtype.
Tensor packed_matmul_backward(const Tensor& dy, const PackedWeights& weights, const RowGroups& groups,
                              const Tensor& sources = {}, const Decoding& decoding = {});

}  // namespace weft::ops
