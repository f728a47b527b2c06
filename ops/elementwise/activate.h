// Any elementwise function of one or two tensors, with the gradient that the compiler derives for it.
#pragma once

#include <optional>
#include <vector>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/activation.h"

namespace weft::ops {

/// The function of float tensors of one shape, in the first one's dtype.
Tensor activate(const Activation& activation, const std::vector<Tensor>& inputs);
/// The same into a float tensor of any dtype.
void activate_into(const Activation& activation, const std::vector<Tensor>& inputs, const Tensor& out);
/// Writes the gradient of each input. One that is not wanted is absent in `dinputs`.
void activate_backward(const Activation& activation, const Tensor& dout, const std::vector<Tensor>& inputs,
                       const std::vector<Tensor>& dinputs);

/// A kernel takes a function's inputs as the first, and this second one, which may be absent.
Tensor second_input(const std::vector<Tensor>& inputs);
/// In a kernel: a tile of each.
dsl::Tiles load_inputs(const dsl::In& first, const std::optional<dsl::In>& second, const dsl::Indices& origin,
                       const Shape& shape);

}  // namespace weft::ops
