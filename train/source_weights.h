#pragma once

#include <cstdint>

#include "weft/nn/adapt/model_weights.h"
#include "weft/train/model_source.h"

namespace weft::train {

/// The subfolder in which a model with adapters may have its frozen weights, as a checkpoint.
inline constexpr const char* kFrozenBase = "base";

/// `ModelSource::weights`, with an observer of the experts that are quantized on the way.
nn::WeightSource source_weights(const ModelSource& source, uint64_t seed,
                                const nn::QuantizationObserver& observe = {});

}  // namespace weft::train
