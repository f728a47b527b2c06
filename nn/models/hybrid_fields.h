// The config fields and checkpoint names that `weft_hybrid` and `deepseek_v4` share.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/nn/models/family.h"  // IWYU pragma: export

namespace weft::nn {

/// A list with an item for each layer. It may go on, for the layers that only speculative decoding runs.
std::vector<Json> per_layer(const Json& field, int64_t layers);

/// Each layer's attention, without its RoPE.
std::vector<CompressedAttentionShape> read_compressed_attention(const Json& json,
                                                                const DecoderConfig& config);

/// RoPE on `channels` of each head, which may be 0. `field` is what set that number.
RopeConfig read_partial_rope(const Json& field, int64_t channels, const Json& theta, const Json& scaling,
                             const DecoderConfig& config, const CompressedAttentionShape& shape);

HyperResidualShape read_hyper_residual(const Json& json, const DecoderConfig& config);

/// Weft saves the names that transformers saves. It also reads those of DeepSeek's own files, and those of
/// transformers' modules.
void set_hybrid_names(DecoderConfig& config);

}  // namespace weft::nn
