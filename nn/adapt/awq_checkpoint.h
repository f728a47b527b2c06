#pragma once

#include "weft/nn/models/config.h"

namespace weft::nn {

/// Gives experts that AWQ has quantized AutoAWQ's names, if the family has a tensor for each expert.
void spell_awq_experts(const ModelConfig& config, std::vector<Weight>& weights);

/// As `checkpoint_weights`, for a folder in which any of the config's float matrices may be in AutoAWQ's
/// layout. Those are decoded as they are read; only routed experts stay packed.
WeightSource awq_checkpoint_weights(const ModelConfig& config, const Path& folder);

}  // namespace weft::nn
