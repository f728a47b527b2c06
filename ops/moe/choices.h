// Between a value for each of a token's k choices, and one for each of the E experts. `ids` is i32 [T,k].
// Each function is the other's backward.
#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Writes `values` [T,k] into `out` [T,E], with zeros for the experts that a token did not choose. With the
/// routing weights, out·bias is what a bias [E,H] of the down projections adds to the layer's output.
void spread_choices(const Tensor& values, const Tensor& ids, const Tensor& out);

/// f32 [T,k]: the chosen ones of `values` [T,E].
Tensor pick_choices(const Tensor& values, const Tensor& ids);

}  // namespace weft::ops
