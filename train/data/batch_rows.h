#pragma once

#include <cstdint>

#include "weft/train/data/batch.h"

namespace weft::train {

/// Every `step`-th row from `begin` up to `end`, of a batch whose boundaries are sound.
Batch rows_of(const Batch& batch, int64_t begin, int64_t end, int64_t step);

}  // namespace weft::train
