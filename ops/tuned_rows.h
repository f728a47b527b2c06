// Tunes the tile of a memory-bound operator.
#pragma once

#include <functional>

#include "weft/jit/tune/tuner.h"
#include "weft/ops/streaming.h"

namespace weft::ops {

/// `tune::run` over `reference`, and tiles as wide with other numbers of rows and of warps.
void run_with_best_tile(const tune::Problem& problem, const RowTile& reference,
                        const std::function<void(const RowTile&, const tune::Tensors& outputs)>& operate);

}  // namespace weft::ops
