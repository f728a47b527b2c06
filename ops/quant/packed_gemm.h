// The product that decodes its weights.
#pragma once

#include <cstdint>

#include "weft/ops/matmul/row_groups.h"
#include "weft/ops/quant/packed_weights.h"

namespace weft::ops {

/// Whether a product sums over the weights' inputs or over their outputs.
enum class Pass : uint8_t { forward, backward };

/// Takes checked arguments, of a half dtype. It adds no bias.
void packed_gemm(Pass pass, const Tensor& x, const Tensor& sources, const PackedWeights& weights,
                 const RowGroups& groups, const Tensor& y);

}  // namespace weft::ops
