// One training step, apart from files and flags:
//
//     const auto model = ModelSource::open("moe-tiny").load({Device::cpu(), f32});
//     Trainer trainer(*model, {});
//     const StepResult result = trainer.step(batch, 3e-3).wait();
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/nn/models/language_model.h"
#include "weft/optim/adam.h"
#include "weft/optim/master.h"
#include "weft/train/data/batch.h"

namespace weft::train {

constexpr optim::AdamOptions kUsualAdam{.beta2 = 0.95F, .weight_decay = 0.1F, .decay_vectors = false};

struct TrainerOptions {
  optim::Rule rule = optim::with_masters(optim::adamw(kUsualAdam));
  /// The largest global norm of the gradients; 0 clips nothing.
  float clip = 1;
  /// The config's by default.
  std::optional<double> balance_weight;
  float label_smoothing = 0;
  /// The most rows that go through the model at once; 0 for all.
  int64_t micro_batch = 0;
  /// Whether a step that runs out of memory starts again with half the micro-batch, and keeps that.
  bool shrink_micro_batch = false;
};

struct StepResult {
  /// The mean cross entropy alone, before the update.
  double loss = 0;
  /// Before clipping. If it is not finite, the step changed no weight.
  double gradient_norm = 0;
  /// The mean over layers and tokens, not weighted. It is absent if its weight is 0.
  std::optional<double> balance_loss;
  int64_t targets = 0;
};

/// A step that the device may still be running.
class PendingStep {
 public:
  /// The step's one wait for the device.
  [[nodiscard]] StepResult wait() const;

 private:
  friend class Trainer;

  Tensor totals_;
  int64_t targets_ = 0;
  /// The tokens times the layers; 0 without a balance loss.
  int64_t routed_tokens_ = 0;
};

class Trainer {
 public:
  /// The model must outlive the trainer.
  Trainer(nn::LanguageModel& model, const TrainerOptions& options);

  /// Puts forward, backward and the update on the current stream. Does not wait for the device.
  PendingStep step(const Batch& batch, double learning_rate);

  /// Forward and backward alone. Replaces each parameter's gradient by that of the batch's loss.
  PendingStep compute_gradients(const Batch& batch);

  [[nodiscard]] int64_t micro_batch() const { return options_.micro_batch; }
  [[nodiscard]] optim::Optimizer& optimizer() { return optimizer_; }

 private:
  PendingStep accumulate(const Batch& batch, int64_t rows_at_once);

  nn::LanguageModel* model_;
  TrainerOptions options_;
  std::vector<nn::Parameter> parameters_;
  optim::Optimizer optimizer_;
};

}  // namespace weft::train
