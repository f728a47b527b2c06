#include "weft/ops/elementwise/activate.h"

#include "weft/dsl/gradient.h"
#include "weft/jit/launch.h"
#include "weft/ops/elementwise/blocks.h"

namespace weft::ops {
namespace {

using namespace dsl;

void activate_kernel(Out out, In first, std::optional<In> second, const Activation& activation,
                     const Shape& tile) {
  for (const Indices at : element_tiles(out, tile))
    out.store(at, activation(load_inputs(first, second, at, tile)));
}

void activate_backward_kernel(In dout, In first, std::optional<In> second, std::optional<Out> dfirst,
                              std::optional<Out> dsecond, const Activation& activation, const Shape& tile) {
  for (const Indices at : element_tiles(dout, tile)) {
    const Tile incoming = dout.load(at, tile);
    const Tiles gradients = vjp(activation, incoming, load_inputs(first, second, at, tile));
    if (dfirst) dfirst->store(at, gradients.front());
    if (dsecond) dsecond->store(at, gradients.back());
  }
}

}  // namespace

Tensor second_input(const std::vector<Tensor>& inputs) { return inputs.size() > 1 ? inputs[1] : Tensor(); }

Tiles load_inputs(const In& first, const std::optional<In>& second, const Indices& origin,
                  const Shape& shape) {
  Tiles inputs{first.load(origin, shape)};
  if (second) inputs.push_back(second->load(origin, shape));
  return inputs;
}

Tensor activate(const Activation& activation, const std::vector<Tensor>& inputs) {
  const Tensor& first = inputs.front();
  Tensor out = Tensor::empty_like(first);
  activate_into(activation, inputs, out);
  return out;
}

void activate_into(const Activation& activation, const std::vector<Tensor>& inputs, const Tensor& out) {
  for (const auto& [views, tile] : element_blocks({out, inputs.front(), second_input(inputs)}))
    launch(activate_kernel, views[0], views[1], views[2], activation, tile);
}

void activate_backward(const Activation& activation, const Tensor& dout, const std::vector<Tensor>& inputs,
                       const std::vector<Tensor>& dinputs) {
  for (const auto& [views, tile] :
       element_blocks({dout, inputs.front(), second_input(inputs), dinputs.front(), second_input(dinputs)}))
    launch(activate_backward_kernel, views[0], views[1], views[2], views[3], views[4], activation, tile);
}

}  // namespace weft::ops
