#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// i32 [T,k]: the rows of an i64 `table` [V,k] that i32 `ids` [T] name. An id outside the table gives zeros,
/// as it does in an embedding.
Tensor hashed_experts(const Tensor& table, const Tensor& ids);

}  // namespace weft::ops
