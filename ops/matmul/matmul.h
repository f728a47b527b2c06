// Dense GEMMs. Operands share a float dtype and may have any strides, so a transposed view costs nothing.
// They accumulate in f32.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// a [M,K] · b [K,N], in their dtype.
Tensor matmul(const Tensor& a, const Tensor& b);

/// Stores or adds the product into a float tensor [M,N].
void matmul_into(const Tensor& a, const Tensor& b, const Destination& out);

}  // namespace weft::ops
