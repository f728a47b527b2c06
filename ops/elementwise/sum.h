#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// Stores or adds Σ_s partials[s], for float `partials` [S, ...] and a float `out` [...] with any
/// strides. The terms are added in f32, in an order that the shapes and the device fix.
void sum_leading(const Tensor& partials, const Destination& out);

}  // namespace weft::ops
