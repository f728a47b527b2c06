#pragma once

#include "weft/nn/models/config.h"

namespace weft::nn {

/// `packed` gives the weights of `config`'s model. The result gives those, and also the float weights that
/// its quantized experts stand for. It decodes only the experts that are asked for.
WeightSource with_decoded_experts(const ModelConfig& config, WeightSource packed);

}  // namespace weft::nn
