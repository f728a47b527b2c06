// A DPO run's reference is the model as the run began. Checkpoints do not hold it: a resumed run reads it
// again from --model, and so has to know that those files are still the same.
#pragma once

#include <string>

#include "weft/train/cli/setup.h"

namespace weft::train {

/// Shares the frozen weights of `trained`, which may still be waiting for a checkpoint to fill them.
LoadedModel load_reference(const ModelArguments& arguments, const Setup& setup, const LoadedModel& trained);

/// The checksums of the files that the reference's own weights come from. It is empty for new adapters, which
/// start at zero over frozen weights that the checkpoint holds. Every rank calls this.
std::string reference_fingerprint(const ModelArguments& arguments, const Setup& setup);

}  // namespace weft::train
