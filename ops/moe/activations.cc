#include "weft/ops/moe/activations.h"

#include <numbers>

#include "weft/ops/moe/activation.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// Limits the gate from above, and up from both sides. Unlike `clamp`, it keeps a NaN.
Pair limited(const Tile& gate, const Tile& up, float limit) {
  if (limit == kNoSwigluLimit) return {gate, up};
  return {where(gate > limit, limit, gate), where(up > limit, limit, where(up < -limit, -limit, up))};
}

}  // namespace

Tile Swiglu::operator()(const Tile& gate, const Tile& up) const {
  const auto [g, u] = limited(gate, up, limit);
  return g * sigmoid(g) * u;
}

Tile Geglu::operator()(const Tile& gate, const Tile& up) const {
  // (1 + tanh(x)) / 2 is σ(2x).
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return gate * sigmoid(kSlope * gate * (1 + 0.044715F * gate * gate)) * up;
}

Tile ShiftedSwiglu::operator()(const Tile& gate, const Tile& up) const {
  const auto [g, u] = limited(gate, up, limit);
  return g * sigmoid(alpha * g) * (u + 1);
}

Tile SigmoidGate::operator()(const Tile& gate, const Tile& x) const { return sigmoid(gate) * x; }

Tile SoftCap::operator()(const Tile& x) const { return 2 * cap * sigmoid(x * (2 / cap)) - cap; }

}  // namespace weft::ops
