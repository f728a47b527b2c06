// What every optimizer's kernel is given.
#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Contiguous float tensors of one shape.
struct Weights {
  /// Read and updated: a parameter, or its master weights.
  Tensor values;
  /// If present, it gets the updated values too, in its own dtype.
  Tensor rounded;
};

/// A gradient that stands for `values` · `scale` · `factor`. Kernels multiply as they read, so scaling
/// and clipping cost no pass over memory.
struct ScaledGradient {
  /// Contiguous, of any float dtype.
  Tensor values;
  float scale = 1;
  /// These two are f32 of one element, or absent. If `skip` is not 0, an update changes nothing.
  Tensor factor;
  Tensor skip;
};

}  // namespace weft::ops
