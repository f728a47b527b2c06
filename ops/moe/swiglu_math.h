// SwiGLU on tiles, in f32, for kernels and their epilogues. Without a limit, no code is written for one.
#pragma once

#include "weft/dsl/kernel.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::ops {

/// The gate (first) and `up` (second) within the limit. A NaN stays one.
inline dsl::Pair swiglu_inputs(const dsl::Tile& gate, const dsl::Tile& up, float limit) {
  if (limit == kNoSwigluLimit) return {gate, up};
  return {dsl::where(gate > limit, limit, gate),
          dsl::where(dsl::abs(up) > limit, dsl::clamp(up, -limit, limit), up)};
}

inline dsl::Tile swiglu(const dsl::Tile& gate, const dsl::Tile& up, float limit = kNoSwigluLimit) {
  const auto [g, u] = swiglu_inputs(gate, up, limit);
  return g * dsl::sigmoid(g) * u;
}

/// The gradients of `gate` (first) and `up` (second). Beside `swiglu` of the same gate, it shares the
/// sigmoid, as a common subexpression.
inline dsl::Pair swiglu_gradient(const dsl::Tile& gate, const dsl::Tile& up, const dsl::Tile& dy,
                                 float limit = kNoSwigluLimit) {
  const auto [g, u] = swiglu_inputs(gate, up, limit);
  const dsl::Tile sigma = dsl::sigmoid(g);
  const dsl::Tile silu = g * sigma;
  const dsl::Tile dgate = dy * u * (sigma + silu * (1.0F - sigma));
  if (limit == kNoSwigluLimit) return {dgate, dy * silu};
  return {dsl::where(gate > limit, 0.0F, dgate), dsl::where(dsl::abs(up) > limit, 0.0F, dy * silu)};
}

}  // namespace weft::ops
