// RMSNorm over the rows of a float matrix, with a transformer's residual addition fused in.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

struct RmsNormResult {
  Tensor out;  ///< weight · sum / √(mean(sum²) + epsilon)
  Tensor sum;  ///< x + residual, the new residual; x itself if there was none.
};

/// x and the optional `residual` are [T,H] of one dtype, and `weight` is [H] of any float dtype.
RmsNormResult rms_norm(const Tensor& x, const Tensor& weight, float epsilon, const Tensor& residual = {});

/// The gradient of `sum`, which is that of both x and the residual. The optional `dsum` is what
/// reached `sum` through its other uses, and is added in.
Tensor rms_norm_backward(const Tensor& dout, const Tensor& sum, const Tensor& weight, float epsilon,
                         const Destination& dweight, const Tensor& dsum = {});

}  // namespace weft::ops
