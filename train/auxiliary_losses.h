// The losses that a model's layers add to a step's objective: the routers' balance loss and z-loss, and the
// indexers' loss. The trainer sums and logs them as a list. A new one is one more entry of
// `auxiliary_losses`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/distributed/losses.h"
#include "weft/train/trainer.h"

namespace weft::train {

/// Its terms are divided by a count of the whole step, so micro-batches and meshes change no result.
struct AuxiliaryLoss {
  /// Its key in metrics.jsonl.
  std::string name;
  /// f32, of one element: the sum of its terms so far, not weighted. Absent if it has no weight.
  Tensor total;
  /// What the total is divided by in the report.
  double count = 1;
  /// Asks a micro-batch's forward pass to add to the total, and to the gradients.
  std::function<void(const MicroBatch& micro, distributed::ForwardOptions& forward)> request;
  /// f32 []: the weight over the count, if `request` reads that from the device.
  Tensor scale;
};

/// Throws a ValueError if the options weigh a loss that the model lacks.
void check_auxiliary_losses(const TrainerOptions& options, nn::Backbone& model);

/// Those of one step.
std::vector<AuxiliaryLoss> auxiliary_losses(const distributed::ShardedBackbone& model,
                                            const TrainerOptions& options, const Batch& batch,
                                            int64_t steps_done);

/// Adds those that have a weight to `result`. Waits for the device.
void report(const std::vector<AuxiliaryLoss>& losses, StepResult& result);

}  // namespace weft::train
