// The elementwise functions that the model families need beside SwiGLU. Each converts to an `Activation`.
#pragma once

#include "weft/dsl/kernel.h"

namespace weft::ops {

/// GELU(gate)·up, with GELU in its tanh approximation.
struct Geglu {
  dsl::Tile operator()(const dsl::Tile& gate, const dsl::Tile& up) const;
};

/// gpt-oss's gate·σ(alpha·gate)·(up + 1), with the clamps of `Swiglu`.
struct ShiftedSwiglu {
  float limit;
  float alpha;

  dsl::Tile operator()(const dsl::Tile& gate, const dsl::Tile& up) const;
  bool operator==(const ShiftedSwiglu&) const = default;
};

/// σ(gate)·x
struct SigmoidGate {
  dsl::Tile operator()(const dsl::Tile& gate, const dsl::Tile& x) const;
};

/// cap·tanh(x / cap)
struct SoftCap {
  float cap;

  dsl::Tile operator()(const dsl::Tile& x) const;
  bool operator==(const SoftCap&) const = default;
};

}  // namespace weft::ops
