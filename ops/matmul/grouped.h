// Grouped GEMMs, in which each group of rows has its own matrix. Operands share a float dtype and may have
// any strides. Where `sources` (i32 [R]) is given, row r of that operand is its row sources[r]: the gather
// happens in the GEMM's loads.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"
#include "weft/ops/matmul/row_groups.h"

namespace weft::ops {

/// Which hardware multiplies. A failure is never retried in another way.
enum class GroupedStrategy : uint8_t {
  automatic,    ///< Tensor cores where they can serve.
  scalar,       ///< f32 arithmetic.
  tensor_core,  ///< An error unless the operands are f16 or bf16, and on a GPU.
};

/// y[rows of g] = x[rows of g] · w[g], for x [R,K] and w [G,K,N]. Weights kept as [G,N,K] give the forward
/// GEMM through `w.transposed()`, and the input's gradient as they are.
Tensor grouped_matmul(const Tensor& x, const Tensor& w, const RowGroups& groups, const Tensor& sources = {},
                      GroupedStrategy strategy = GroupedStrategy::automatic);

/// out[g] = a[rows of g]ᵀ · b[rows of g], for a [R,M], b [R,N] and a float `out` [G,M,N]: the weights'
/// gradient. It is zero for an empty group. `sources` applies to `a`.
void grouped_outer_product(const Tensor& a, const Tensor& b, const RowGroups& groups, const Destination& out,
                           const Tensor& sources = {}, GroupedStrategy strategy = GroupedStrategy::automatic);

}  // namespace weft::ops
