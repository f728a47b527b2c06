// One training step, apart from files and flags:
//
//     const auto model = ModelSource::open("moe-tiny").load({Device::cpu(), f32});
//     Trainer trainer(*model, {});
//     const StepResult result = trainer.step(batch, 3e-3).wait();
//
// With a sharded model every rank makes the same calls with the same batches, and gets the same results.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "weft/distributed/sharded_model.h"
#include "weft/optim/adam.h"
#include "weft/optim/master.h"
#include "weft/train/data/batch.h"
#include "weft/train/objective.h"  // IWYU pragma: export

namespace weft::distributed {
struct StaticStep;
}

namespace weft::train {

/// The defaults of `weft train`.
inline constexpr optim::AdamOptions kUsualAdam{.beta2 = 0.95F, .weight_decay = 0.1F, .decay_vectors = false};

struct RouterOptions {
  /// The coefficient of the load-balancing loss. By default it is the model's.
  std::optional<double> balance_weight;
  /// The coefficient of the router z-loss, which is the mean square of the routers' log-sum-exp.
  double z_weight = 0;
  /// How far a selection bias moves in a step. Above 0, the model needs to have such biases.
  float bias_rate = 0;
};

struct IndexerOptions {
  /// The coefficient of the indexers' loss. It is 1 by default in a model that has one.
  std::optional<double> weight;
  /// The first steps, in which attention takes all visible entries, and not only those picked.
  int64_t warmup_steps = 0;
};

struct TrainerOptions {
  optim::Rule rule = optim::with_masters(optim::adamw(kUsualAdam));
  /// The largest global norm of the gradients; 0 clips nothing.
  float clip = 1;
  RouterOptions routers;
  IndexerOptions indexer;
  float label_smoothing = 0;
  /// The most sequences in one rank's micro-batch, or 0 for all. More are handled by gradient accumulation.
  int64_t micro_batch = 0;
  /// Whether a step that runs out of memory starts again with half the micro-batch, and keeps that. It needs
  /// a single rank.
  bool shrink_micro_batch = false;
  /// Turns on activation checkpointing: see `nn::Recompute`.
  bool recompute = false;
  /// Without a `forward` it is cross entropy, which alone takes `label_smoothing`.
  TrainingObjective objective;
  /// If given, every rank calls it with a step's finished gradients, before they are clipped.
  std::function<void(const distributed::ShardedBackbone&)> edit_gradients;
  /// Multiplies in block-scaled FP8 in the experts and the projections of Weft's models. Weights, their
  /// gradients and the optimizer stay as they are.
  bool fp8 = false;
  /// Whether FSDP reshards weights after each use. Otherwise a step all-gathers each of them once, and needs
  /// the memory for all. It takes effect only if every rank turns it off.
  bool reshard = true;
  /// Above 0, every sequence is padded to this many tokens, and the forward and backward passes of a step are
  /// replayed as one `Graph`, which keeps their memory. The next step then overwrites the gradients. It needs
  /// one rank, the default objective, and a model with no indexer loss that reads no boundaries on the host.
  int64_t graph_seq = 0;
  /// Under expert parallelism, the rows that a rank has room for, over those of an even load. A step that
  /// needs more is done again with more, and keeps that. With 0, ranks always exchange rows by all-to-all.
  double expert_capacity = 1.5;
};

struct RouterReport {
  /// Means over routers and tokens, not weighted. Each is absent if its weight is 0.
  std::optional<double> balance_loss;
  std::optional<double> z_loss;
  /// How often each expert of each router was chosen.
  std::vector<std::vector<int64_t>> expert_loads;
};

struct StepResult {
  /// The objective's mean alone, before the update.
  double loss = 0;
  /// The global norm before clipping.
  double gradient_norm = 0;
  /// The loss or the norm was not finite, so the step changed no weight. Call `discount_last_step` on the
  /// optimizer before the next one.
  bool skipped = false;
  /// The labels that counted, on all ranks.
  int64_t targets = 0;
  RouterReport routers;
  /// Not weighted, and absent if its weight is 0.
  std::optional<double> indexer_loss;
  /// Each auxiliary loss that has a weight, such as the three above: not weighted, and named as it is logged.
  std::vector<NamedValue> auxiliary_losses;
  /// The means of the objective's metrics.
  std::vector<NamedValue> metrics;
};

struct StepTensors;
class StepGraph;

/// A step that the device may still be running.
class PendingStep {
 public:
  /// Waits for the device, and gives the step's result.
  [[nodiscard]] StepResult wait() const;

 private:
  friend class Trainer;

  explicit PendingStep(std::shared_ptr<const StepTensors> sums) : sums_(std::move(sums)) {}

  std::shared_ptr<const StepTensors> sums_;
};

class Trainer {
 public:
  /// An unsharded backbone converts implicitly. The backbone must outlive the trainer.
  Trainer(distributed::ShardedBackbone model, const TrainerOptions& options);

  /// Puts forward, backward and the update on the current stream. Only expert parallelism waits for the
  /// device. The batch's sequences go to the data-parallel ranks round-robin. `steps_done` matters only to an
  /// auxiliary loss's warm-up.
  PendingStep step(const Batch& batch, double learning_rate, int64_t steps_done = 0);

  /// Runs only the forward and backward passes, and replaces each shard's gradient by that of the batch's
  /// loss.
  PendingStep compute_gradients(const Batch& batch, int64_t steps_done = 0);

  /// The option, as the ranks have agreed on it or a lack of memory has shrunk it.
  [[nodiscard]] int64_t micro_batch() const { return options_.micro_batch; }
  /// The option, as overflows have raised it.
  [[nodiscard]] double expert_capacity() const { return options_.expert_capacity; }
  [[nodiscard]] const distributed::ShardedBackbone& sharded() const { return model_; }
  [[nodiscard]] optim::Optimizer& optimizer() { return optimizer_; }

 private:
  /// Gives nothing if the experts overflowed.
  std::optional<PendingStep> accumulate(const Batch& batch, int64_t rows_at_once, int64_t steps_done);
  [[nodiscard]] StepTensors prepare(const Batch& batch, int64_t rows_at_once, int64_t steps_done) const;
  void run_passes(StepTensors& step) const;
  /// Whether the passes had room for all rows, on all ranks. If not, it makes more.
  bool experts_had_room();

  distributed::ShardedBackbone model_;
  TrainerOptions options_;
  std::vector<nn::Parameter> parameters_;
  optim::Optimizer optimizer_;
  std::shared_ptr<StepGraph> graph_;
  /// Null for one rank, and unless the model and the objective are static.
  std::shared_ptr<distributed::StaticStep> static_step_;
};

}  // namespace weft::train
