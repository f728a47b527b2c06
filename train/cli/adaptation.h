#pragma once

#include "weft/train/cli/arguments.h"
#include "weft/train/model_source.h"

namespace weft::train {

/// The model that --model names, with the adapters, the quantized experts and the tokens that the flags ask
/// for.
ModelSource open_model(const ModelArguments& arguments, nn::Purpose purpose = nn::Purpose::training);

}  // namespace weft::train
