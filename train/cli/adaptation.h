#pragma once

#include "weft/nn/adaptation.h"
#include "weft/train/cli/arguments.h"

namespace weft::train {

/// What the flags ask for, with their defaults filled in.
nn::Adaptation adaptation_of(const AdaptationArguments& arguments);

}  // namespace weft::train
