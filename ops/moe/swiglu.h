// SwiGLU on float tensors of one shape and dtype, with any strides.
#pragma once

#include <limits>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

constexpr float kNoSwigluLimit = std::numeric_limits<float>::infinity();

/// gate · σ(gate) · up, after clamping the gate to at most `limit`, and `up` to ±`limit`.
Tensor swiglu(const Tensor& gate, const Tensor& up, float limit = kNoSwigluLimit);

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
                                SwigluWanted wanted = {}, float limit = kNoSwigluLimit);

}  // namespace weft::ops
