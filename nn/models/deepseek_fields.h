// The readers of what DeepSeek-V3 introduced, and several families have taken over.
#pragma once

#include "weft/nn/models/family.h"

namespace weft::nn {

/// Multi-head latent attention. It sets the config's head size, and adds its tensors to the config's names.
LatentAttentionShape read_latent_attention(const Json& json, DecoderConfig& config);

/// A sigmoid router with a selection bias and groups of experts, and shared experts.
MixtureShape read_grouped_mixture(const Json& json, DecoderConfig& config);

/// Sets the layers: `first_k_dense_replace` with an MLP, and the rest with that mixture.
void read_dense_then_sparse_layers(const Json& json, DecoderConfig& config, const MixerShape& attention);

/// Leaves out the layers of multi-token prediction, which follow the last one.
void skip_prediction_layers(const Json& json, DecoderConfig& config);

}  // namespace weft::nn
