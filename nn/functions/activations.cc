#include "weft/nn/functions/activations.h"

#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/activate.h"

namespace weft::nn {
namespace {

std::vector<Tensor> inputs_in(const Tensor& x, const ops::Activation& activation) {
  if (activation.inputs() == 1) return {x};
  return {x.slice(1, 0, x.size(1) / 2), x.slice(1, x.size(1) / 2, x.size(1))};
}

}  // namespace

Variable activate(const ops::Activation& activation, const Variable& x) {
  const Tensor out = ops::activate(activation, inputs_in(x.value(), activation));
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [activation, x](const Tensor& dout) {
    const Tensor dx = Tensor::empty(x.value().shape(), x.value().dtype(), dout.device());
    ops::activate_backward(activation, dout, inputs_in(x.value(), activation), inputs_in(dx, activation));
    x.gradient().add(dx);
  });
}

Variable norm_gain(const Variable& weight, NormWeight kind) {
  if (kind == NormWeight::plain) return weight;
  // In 16 bits, the sum would round a small weight away.
  const Tensor gain = Tensor::empty(weight.value().shape(), f32, weight.value().device());
  ops::activate_into([](const dsl::Tile& x) { return 1 + x; }, {weight.value()}, gain);
  return Variable(gain, weight.gradient());
}

}  // namespace weft::nn
