#pragma once

#include <cstdint>

#include "weft/train/trainer.h"

namespace weft::train {

/// Whether the weights give a finite loss and gradient on `batch`, as a step would need. It changes nothing
/// that a later step reads. Every rank calls it, and gets the same answer.
bool has_sound_weights(Trainer& trainer, const Batch& batch, int64_t steps_done);

}  // namespace weft::train
