#pragma once

#include "weft/ops/matmul/row_groups.h"

namespace weft::python {

/// Zeroes the rows after the last group. No GEMM writes them, and a result must hold no garbage.
void clear_ungrouped_rows(const Tensor& rows, const ops::RowGroups& groups);

}  // namespace weft::python
