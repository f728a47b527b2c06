#pragma once

#include "weft/nn/models/config.h"

namespace weft::nn {

/// As `checkpoint_weights`, for a folder in which any of the config's float matrices may be in AutoAWQ's
/// layout. Those are decoded as they are read; only routed experts stay packed.
WeightSource awq_checkpoint_weights(const ModelConfig& config, const Path& folder);

}  // namespace weft::nn
