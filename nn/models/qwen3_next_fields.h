// What Qwen3-Next and the Qwen3.5 families share.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/nn/models/family.h"

namespace weft::nn {

/// Sets the layers, their zero-centred norms and their names. The token mixers are Gated DeltaNet, whose
/// projections are in this `order`, and gated attention.
void read_qwen3_next_layers(const Json& json, DecoderConfig& config, DeltaOrder order,
                            const std::function<FeedForwardShape(int64_t layer)>& feed_forward);

namespace families {
Family qwen3_5_text();
Family qwen3_5_moe_text();
}  // namespace families

}  // namespace weft::nn
