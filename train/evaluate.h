#pragma once

#include <cstdint>

#include "weft/nn/models/language_model.h"
#include "weft/train/data/packing.h"

namespace weft::train {

struct Evaluation {
  /// The mean cross entropy of all targets; 0 if there are none.
  double loss = 0;
  int64_t targets = 0;
};

/// Over every row, `micro_batch` of them at a time.
Evaluation evaluate(nn::LanguageModel& model, const PackedRows& rows, int64_t micro_batch);

}  // namespace weft::train
