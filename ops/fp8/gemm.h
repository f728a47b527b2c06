// GEMMs on block-scaled FP8.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/dsl/kernel.h"
#include "weft/ops/fp8/quantize.h"
#include "weft/ops/matmul/config.h"
#include "weft/ops/matmul/row_groups.h"

namespace weft::ops {

/// x·wᵀ in `dtype`, for weights of one matrix.
Tensor fp8_matmul(const Fp8Rows& x, const Fp8Weights& w, DType dtype);

/// Each group's rows times the transpose of its matrix. With `sources` (i32 [R]), row r is x's row
/// sources[r].
Tensor fp8_grouped_matmul(const Fp8Rows& x, const Fp8Weights& w, const RowGroups& groups, DType dtype,
                          const Tensor& sources = {});

/// Loads a tile of each operand, codes or scales, for one block of K.
using Fp8Loader = std::function<dsl::Pair(const dsl::Scalar& block)>;

/// In a kernel: the main loop, which gives the f32 tile [c.m, c.n] of a sum over `blocks` blocks of K.
/// `codes` loads [c.m, 128] and [c.n, 128]. `scales` loads [c.m, 1], and one scale for each equal part of the
/// columns.
dsl::Tile block_scaled_sum(const dsl::Scalar& blocks, const Fp8Loader& codes, const Fp8Loader& scales,
                           const GemmConfig& c);

}  // namespace weft::ops
