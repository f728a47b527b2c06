#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "weft/nn/models/config.h"

namespace weft::nn {

/// Told of each chunk of experts as it is quantized: the projection's name, its f32 values, and the result.
using QuantizationObserver =
    std::function<void(const std::string& name, const Tensor& values, const ops::PackedWeights& packed)>;

/// The adaptation with which to read a folder that has the config.json `stored`, for a model that has
/// `wanted`. It is the folder's own, except that an FP8 checkpoint's experts are read as floats unless they
/// stay as they are. So it does not matter then if only some are quantized.
Adaptation adaptation_to_read(const Json& stored, const Adaptation& wanted);

/// The values of a model's parameters, from `folder`, or at random if that is empty. Whatever of the config's
/// adaptation the folder lacks is made on the way: experts are quantized, one projection at a time and on the
/// device that asks, and adapters start anew. Experts that the config has as floats are decoded.
WeightSource model_weights(const ModelConfig& config, const Path& folder, uint64_t seed,
                           const QuantizationObserver& observe = {});

/// The same from any `base`, which gives the weights of the model with the adaptation `present`.
WeightSource adapted_weights(const ModelConfig& config, const Adaptation& present, WeightSource base,
                             uint64_t seed, const QuantizationObserver& observe = {});

/// The config of the model in `folder`, which may be empty, with `wanted` added to its own adaptation. The
/// targets may be any words that `lora_targets` takes. A model that is in four bits of another kind already,
/// or has other adapters, is a ValueError.
std::shared_ptr<const ModelConfig> adapted_config(const ModelConfig& config, const Path& folder,
                                                  Adaptation wanted);

}  // namespace weft::nn
