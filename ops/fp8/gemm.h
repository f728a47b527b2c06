// GEMMs on block-scaled FP8.
#pragma once

#include <functional>

#include "weft/dsl/kernel.h"
#include "weft/ops/fp8/quantize.h"
#include "weft/ops/matmul/config.h"
#include "weft/ops/matmul/low_rank.h"

namespace weft::ops {

/// x·wᵀ in `dtype`, for weights of one matrix.
Tensor fp8_matmul(const Fp8Rows& x, const Fp8Weights& w, DType dtype);

/// Each group's rows times the transpose of its matrix. With `sources` (i32 [R]), row r is x's row
/// sources[r].
Tensor fp8_grouped_matmul(const Fp8Rows& x, const Fp8Weights& w, const RowGroups& groups, DType dtype,
                          const Tensor& sources = {});

/// Either of those, with terms, on operands that the caller has checked. Each is FP8, or floats to be
/// quantized first. `w` is [G,N,K], with any strides.
void matmul_in_fp8(const GemmRows& x, const Fp8Weights& w, const LowRankTerms& terms, const Destination& out);

/// `x` if it is FP8 already, and otherwise the same rows of its quantized matrix.
GemmRows in_fp8(const GemmRows& x);

/// Loads a tile of each operand, from a position along K.
using TileLoader = std::function<dsl::Pair(const dsl::Scalar& k)>;

/// In a kernel: the main loop, which gives the f32 tile [c.m, c.n] of a sum of `depth` terms. `codes` loads
/// [c.m, 128] and [128, c.n]. `scales` loads [c.m, 1], and one scale for each equal part of the columns.
dsl::Tile block_scaled_sum(const dsl::Scalar& depth, const TileLoader& codes, const TileLoader& scales,
                           const GemmConfig& c);

}  // namespace weft::ops
