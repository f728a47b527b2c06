// How long a rank's step would take. The real trainer runs on one real device, among ranks that mirror it,
// with random weights and tokens. Mirrored ranks are never late and load each other evenly, which real ones
// do not.
#pragma once

#include "weft/distributed/collectives/links.h"
#include "weft/nn/models/weights.h"
#include "weft/train/dry_run.h"

namespace weft::train {

struct EmulatedStep {
  double seconds = 0;
  double seconds_with_free_links = 0;
  /// The model's, on all ranks: see StepFlops.
  double flops = 0;
};

/// Medians by the wall clock. The workload's trainer has its micro-batch.
EmulatedStep emulate_step(const nn::ModelConfig& config, const Workload& workload,
                          const nn::WeightSource& weights, Device device, const distributed::Links& links);

}  // namespace weft::train
