#pragma once

#include <cstdint>
#include <vector>

#include "weft/train/evaluate.h"

namespace weft::train {

/// As `evaluate`, for each document of the rows' corpus. The pieces of one that is split count together.
std::vector<Evaluation> evaluate_documents(const distributed::ShardedBackbone& model, const PackedRows& rows,
                                           int64_t micro_batch);

}  // namespace weft::train
