#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Copies between tensors of one shape on one device, with any strides, converting to `to`'s dtype.
void copy(const Tensor& from, const Tensor& to);

/// `x` itself if it has that dtype, else a contiguous copy that has.
Tensor cast(const Tensor& x, DType dtype);

/// `x` itself if it is contiguous, else a copy that is.
Tensor contiguous(const Tensor& x);

}  // namespace weft::ops
