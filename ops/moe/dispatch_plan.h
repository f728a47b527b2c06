#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/matmul/row_groups.h"

namespace weft::ops {

/// Where each of T tokens' k choices lies among the R = T·k rows, which are sorted by expert and
/// then by token. All tensors are i32.
struct DispatchPlan {
  RowGroups groups;    ///< One group for each expert.
  Tensor token_rows;   ///< [T,k]: the row of each choice.
  Tensor row_choices;  ///< [R]: its inverse, t·k + j.
  Tensor row_tokens;   ///< [R]: t.
  Tensor row_experts;  ///< [R]
};

/// Sorts the choices `ids` (i32 [T,k], each below `experts`) on the device. Reads nothing back.
DispatchPlan plan_dispatch(const Tensor& ids, int64_t experts);

}  // namespace weft::ops
