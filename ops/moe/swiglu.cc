#include "weft/ops/moe/swiglu.h"

#include "weft/ops/check.h"
#include "weft/ops/elementwise/activate.h"

namespace weft::ops {

Tensor swiglu(const Tensor& gate, const Tensor& up, float limit) {
  Check check("swiglu");
  check.floats("gate", gate, gate.shape());
  check.tensor("up", up, gate.shape(), gate.dtype());
  check.positive("limit", limit);
  return activate(Swiglu{limit}, {gate, up});
}

SwigluGradients swiglu_backward(const Tensor& dy, const Tensor& gate, const Tensor& up, SwigluWanted wanted,
                                float limit) {
  Check check("swiglu_backward");
  check.floats("gate", gate, gate.shape());
  check.tensor("up", up, gate.shape(), gate.dtype());
  check.positive("limit", limit);
  check.tensor("dy", dy, gate.shape(), gate.dtype());

  SwigluGradients gradients;
  if (!wanted.gate && !wanted.up) return gradients;
  if (wanted.gate) gradients.gate = Tensor::empty_like(gate);
  if (wanted.up) gradients.up = Tensor::empty_like(gate);
  activate_backward(Swiglu{limit}, dy, {gate, up}, {gradients.gate, gradients.up});
  return gradients;
}

}  // namespace weft::ops
