// Casting and moving a module. Both keep ids, flags, ties and frozen aliases. A parameter that changes
// becomes a new leaf, cut off from the old one, and one that needs no change is kept.
#pragma once

#include "weft/nn/module.h"

namespace weft::nn {

/// Converts each float parameter to the float `dtype`, once for each (id, trainable). The scales of quantized
/// weights and buffers stay as they are, since kernels and small updates need their precision.
void to_dtype(Module& module, DType dtype);

void to_device(Module& module, Device device);

/// A parameter's gradient so far, rounded from its f32 sum to the parameter's dtype; absent if it has none.
Tensor rounded_gradient(const Parameter& parameter);

}  // namespace weft::nn
