#pragma once

#include <cstdint>

namespace weft::ops {

/// What turns a token's logits into one score for each expert. It is computed in f32.
enum class RouterScore : uint8_t { softmax, sigmoid, sqrt_softplus };

}  // namespace weft::ops
