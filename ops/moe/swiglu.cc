#include "weft/ops/moe/swiglu.h"

#include <optional>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/moe/activation_kernels.h"

namespace weft::ops {
namespace {

using namespace dsl;

void swiglu_backward_kernel(const In& dy, const In& gate, const In& up, const std::optional<Out>& dgate,
                            const std::optional<Out>& dup, float limit, const Shape& tile) {
  for (const Indices at : element_tiles(dy, tile)) {
    const auto gradients = vjp(Swiglu{limit}, dy.load(at, tile), gate.load(at, tile), up.load(at, tile));
    if (dgate) dgate->store(at, gradients[0]);
    if (dup) dup->store(at, gradients[1]);
  }
}

}  // namespace

Tile Swiglu::operator()(const Tile& gate, const Tile& up) const {
  if (limit == kNoSwigluLimit) return gate * sigmoid(gate) * up;
  // Unlike `clamp`, these keep a NaN.
  return Swiglu()(where(gate > limit, limit, gate), where(up > limit, limit, where(up < -limit, -limit, up)));
}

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
  if (wanted.gate) gradients.gate = Tensor::empty(gate.shape(), gate.dtype(), gate.device());
  if (wanted.up) gradients.up = Tensor::empty(gate.shape(), gate.dtype(), gate.device());
  for (const auto& [views, tile] : element_blocks({dy, gate, up, gradients.gate, gradients.up})) {
    launch(swiglu_backward_kernel, views[0], views[1], views[2], views[3], views[4], limit, tile);
  }
  return gradients;
}

}  // namespace weft::ops
