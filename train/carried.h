#pragma once

#include <string>
#include <vector>

#include "weft/nn/models/carried_tensors.h"
#include "weft/train/model_source.h"

namespace weft::train {

/// The parts of the model that are not trained, such as a vision tower. A checkpoint only notes the folder
/// that has them. If that is gone, and so is the model of the checkpoint's run, there are none, and a warning
/// says so.
nn::CarriedTensors carried_by(const ModelSource& source, std::vector<std::string>& warnings);

}  // namespace weft::train
