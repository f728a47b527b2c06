// One training step, apart from files and flags:
//
//     const auto model = ModelSource::open("moe-tiny").load({Device::cpu(), f32});
//     Trainer trainer(*model, {});
//     const StepResult result = trainer.step(batch, 3e-3).wait();
//
// With a sharded model every rank makes the same calls with the same batches, and gets the same results.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "weft/distributed/sharded_model.h"
#include "weft/optim/adam.h"
#include "weft/optim/master.h"
#include "weft/train/data/batch.h"
#include "weft/train/indexer_step.h"
#include "weft/train/router_step.h"

namespace weft::train {

constexpr optim::AdamOptions kUsualAdam{.beta2 = 0.95F, .weight_decay = 0.1F, .decay_vectors = false};

struct TrainerOptions {
  optim::Rule rule = optim::with_masters(optim::adamw(kUsualAdam));
  /// The largest global norm of the gradients; 0 clips nothing.
  float clip = 1;
  RouterOptions routers;
  IndexerOptions indexer;
  float label_smoothing = 0;
  /// The most rows that go through the model at once on one rank; 0 for all.
  int64_t micro_batch = 0;
  /// Whether a step that runs out of memory starts again with half the micro-batch, and keeps that. Only a
  /// process alone can.
  bool shrink_micro_batch = false;
  /// Keeps only each layer's inputs for backward: see `nn::Recompute`.
  bool recompute = false;
};

struct StepResult {
  /// The mean cross entropy alone, before the update.
  double loss = 0;
  /// Before clipping.
  double gradient_norm = 0;
  /// The loss or the norm was not finite, so the step changed no weight.
  bool skipped = false;
  int64_t targets = 0;
  RouterReport routers;
  std::optional<double> indexer_loss;
};

/// A step that the device may still be running.
class PendingStep {
 public:
  /// The step's one wait for the device.
  [[nodiscard]] StepResult wait() const;

 private:
  friend class Trainer;
  PendingStep(Tensor totals, int64_t targets, RouterStep routers, IndexerStep indexer)
      : totals_(std::move(totals)),
        targets_(targets),
        routers_(std::move(routers)),
        indexer_(std::move(indexer)) {}

  Tensor totals_;
  int64_t targets_;
  RouterStep routers_;
  IndexerStep indexer_;
};

class Trainer {
 public:
  /// Takes a plain backbone too. The backbone must outlive the trainer.
  Trainer(distributed::ShardedBackbone model, const TrainerOptions& options);

  /// Puts forward, backward and the update on the current stream. Does not wait for the device. The batch's
  /// rows are dealt to the data ranks in turn. `steps_done` matters only to the indexer's warm-up.
  PendingStep step(const Batch& batch, double learning_rate, int64_t steps_done = 0);

  /// Forward and backward alone. Replaces each shard's gradient by that of the batch's loss.
  PendingStep compute_gradients(const Batch& batch, int64_t steps_done = 0);

  [[nodiscard]] int64_t micro_batch() const { return options_.micro_batch; }
  [[nodiscard]] const distributed::ShardedBackbone& sharded() const { return model_; }
  [[nodiscard]] optim::Optimizer& optimizer() { return optimizer_; }

 private:
  PendingStep accumulate(const Batch& batch, int64_t rows_at_once, int64_t steps_done);

  distributed::ShardedBackbone model_;
  TrainerOptions options_;
  std::vector<nn::Parameter> parameters_;
  optim::Optimizer optimizer_;
};

}  // namespace weft::train
