// The GEMM that decodes its weights.
#pragma once

#include <cstdint>

#include "weft/ops/matmul/low_rank.h"
#include "weft/ops/quant/packed_matmul.h"

namespace weft::ops {

/// Whether a GEMM sums over the weights' inputs or over their outputs.
enum class Pass : uint8_t { forward, backward };

/// Takes checked arguments, of a half dtype. It adds no bias.
void packed_gemm(Pass pass, const GemmRows& x, const PackedWeights& weights, const LowRankTerms& terms,
                 const Tensor& y);

/// Either GEMM of packed_matmul.h, on either path, with terms that the caller has checked.
Tensor packed_matmul(Pass pass, const GemmRows& x, const PackedWeights& weights, const LowRankTerms& terms,
                     const Decoding& decoding);

}  // namespace weft::ops
