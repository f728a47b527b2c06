// SwiGLU on tiles, in f32, for kernels and their epilogues.
#pragma once

#include "weft/dsl/kernel.h"

namespace weft::ops {

inline dsl::Tile swiglu(const dsl::Tile& gate, const dsl::Tile& up) { return gate * dsl::sigmoid(gate) * up; }

/// The gradients of `gate` (first) and `up` (second). Beside `swiglu` of the same gate, it shares the
/// sigmoid, as a common subexpression.
inline dsl::Pair swiglu_gradient(const dsl::Tile& gate, const dsl::Tile& up, const dsl::Tile& dy) {
  const dsl::Tile sigma = dsl::sigmoid(gate);
  const dsl::Tile silu = gate * sigma;
  return {dy * up * (sigma + silu * (1.0F - sigma)), dy * silu};
}

}  // namespace weft::ops
