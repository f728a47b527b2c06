#pragma once

#include <cstdint>
#include <vector>

#include "weft/distributed/sharded_model.h"
#include "weft/train/data/packing.h"
#include "weft/train/objective.h"

namespace weft::train {

struct Evaluation {
  /// The objective's mean, by default the cross entropy of all targets; 0 if there are none.
  double loss = 0;
  int64_t targets = 0;
  /// The means of the objective's metrics.
  std::vector<NamedValue> metrics;
};

/// Evaluates every row, `micro_batch` of them at a time on each data-parallel rank. An unsharded backbone
/// converts implicitly. Every rank calls this with the same arguments, and gets the same result.
Evaluation evaluate(const distributed::ShardedBackbone& model, const PackedRows& rows, int64_t micro_batch);
/// The same for another objective than cross entropy.
Evaluation evaluate(const distributed::ShardedBackbone& model, const PackedRows& rows, int64_t micro_batch,
                    const TrainingObjective& objective);

}  // namespace weft::train
