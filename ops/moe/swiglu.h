// SwiGLU on float tensors of one shape and dtype, with any strides.
#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// gate · σ(gate) · up
Tensor swiglu(const Tensor& gate, const Tensor& up);

struct SwigluGradients {
  Tensor gate;
  Tensor up;
};
/// A gradient that is not wanted is absent from the result.
struct SwigluWanted {
  bool gate = true;
  bool up = true;
};
SwigluGradients swiglu_backward(const Tensor& dy, const Tensor& gate, const Tensor& up,
                                SwigluWanted wanted = {});

}  // namespace weft::ops
