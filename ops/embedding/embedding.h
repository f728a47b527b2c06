#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// out[t] = table[ids[t]], for a float `table` [V,H] and i32 `ids` [T]. An id outside the table gives zeros.
Tensor embedding(const Tensor& table, const Tensor& ids);

/// dtable[v] = the sum of dout[t] over the tokens with id v, in a fixed order. When it accumulates, it
/// touches only the rows that `ids` names.
void embedding_backward(const Tensor& dout, const Tensor& ids, const Destination& dtable);

}  // namespace weft::ops
