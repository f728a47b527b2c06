// What a loss needs to know of its targets. It all stays on the device.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// i32 [T]: each token's target, which is the next token's label, or `ignore_index` at the end of a document.
/// `labels` and `positions` (each token's, in its document) are i32 [T].
Tensor shift_labels(const Tensor& labels, const Tensor& positions, int64_t ignore_index);

/// i64 []: how many elements of an integer or boolean tensor are not `excluded`.
Tensor count_other_than(const Tensor& values, int64_t excluded);

/// f32 []: 1 / total, or 0 for 0. `total` has one element, of any dtype.
Tensor reciprocal_or_zero(const Tensor& total);

}  // namespace weft::ops
