#pragma once

#include "weft/nn/models/carried_tensors.h"

namespace weft::nn {

/// Writes the model that `config` and `source` describe without its adaptation, under its original tensor
/// names: experts are decoded and adapters added, in f32 on `device`, one weight at a time. A tied head that
/// has an adapter is no longer tied.
void save_merged(const ModelConfig& config, const WeightSource& source, Device device, const Path& folder,
                 const SaveOptions& options, const CarriedTensors& carried = {});

}  // namespace weft::nn
