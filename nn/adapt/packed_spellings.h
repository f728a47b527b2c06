// What checkpoints call quantized experts.
#pragma once

#include <string>
#include <vector>

#include "weft/nn/models/config.h"

namespace weft::nn {

/// Gives the tensors of AWQ, FP8 and MXFP4 experts the names that published checkpoints have, which follow
/// from those of their float weights. Where there are none, they keep Weft's.
void spell_packed_experts(const ModelConfig& config, std::vector<Weight>& weights);

/// The `quantization_config` with which transformers loads a folder of `weights`, as JSON text. It is "" if
/// the model's experts are floats, or if only Weft can read it.
std::string published_quantization(const ModelConfig& config, const std::vector<Weight>& weights);

}  // namespace weft::nn
