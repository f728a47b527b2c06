#include "weft/train/trainer.h"

#include <algorithm>
#include <array>
#include <limits>

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/optim/clip.h"

namespace weft::train {
namespace {

/// What a step reports lies in one tensor, so that one copy reads it back. The elements are 16 bytes
/// apart, so that they are aligned alike and share a kernel.
enum Total : uint8_t { kLossSum = 0, kBalanceSum = 4, kGradientNorm = 8, kTotalsSize = 12 };

/// `sum` over `count`, where nothing over none is 0.
double mean(double sum, int64_t count) { return sum / static_cast<double>(std::max<int64_t>(count, 1)); }

Tensor upload_scalar(double value, Device device) {
  return Tensor::from_floats(std::array{static_cast<float>(value)}, {}, f32, device);
}

}  // namespace

StepResult PendingStep::wait() const {
  const std::vector<float> totals = totals_.to_floats();
  StepResult result{
      .loss = mean(totals[kLossSum], targets_), .gradient_norm = totals[kGradientNorm], .targets = targets_};
  if (routed_tokens_ > 0) result.balance_loss = mean(totals[kBalanceSum], routed_tokens_);
  return result;
}

Trainer::Trainer(nn::LanguageModel& model, const TrainerOptions& options)
    : model_(&model),
      options_(options),
      parameters_(model.trainable_parameters()),
      optimizer_(options.rule) {}

PendingStep Trainer::step(const Batch& batch, double learning_rate) {
  PendingStep pending = compute_gradients(batch);
  const float max_norm = options_.clip == 0 ? std::numeric_limits<float>::infinity() : options_.clip;
  const ops::GradientClip clip = optim::clip_by_global_norm(parameters_, max_norm);
  optimizer_.step(parameters_, learning_rate, clip);
  if (clip.norm.defined())
    ops::add_into(clip.norm, {pending.totals_.select(0, kGradientNorm), /*accumulate=*/true});
  return pending;
}

PendingStep Trainer::compute_gradients(const Batch& batch) {
  while (true) {
    const int64_t rows =
        options_.micro_batch > 0 ? std::min(options_.micro_batch, batch.row_count()) : batch.row_count();
    try {
      return accumulate(batch, rows);
    } catch (const OutOfMemoryError&) {
      // Another program may hold part of the device, which no estimate can know.
      if (!options_.shrink_micro_batch || rows <= 1) throw;
      options_.micro_batch = ceil_div(rows, 2);
    }
  }
}

PendingStep Trainer::accumulate(const Batch& batch, int64_t rows_at_once) {
  for (const nn::Parameter& parameter : parameters_) parameter.gradient().clear();
  const Device device = model_->device();
  PendingStep pending;
  pending.totals_ = Tensor::zeros({kTotalsSize}, f32, device);
  pending.targets_ = batch.targets();

  // Each loss is a sum over the whole step's count, so micro-batches change no result.
  const Tensor loss_scale = upload_scalar(mean(1, pending.targets_), device);
  nn::RouterStatistics statistics;
  if (const double weight = options_.balance_weight.value_or(model_->config().balance_weight); weight != 0) {
    pending.routed_tokens_ = batch.tokens() * model_->config().routers;
    statistics.balance.scale = upload_scalar(mean(weight, pending.routed_tokens_), device);
    statistics.balance.total = pending.totals_.select(0, kBalanceSum);
  }

  for (int64_t row = 0; row < batch.row_count(); row += rows_at_once) {
    const MicroBatch micro(batch, row, std::min(row + rows_at_once, batch.row_count()), device);
    statistics.rows = micro.rows;
    nn::Tape tape;
    nn::UnitRunner runner;
    const nn::BackboneInput input{.ids = micro.ids, .layout = micro.layout, .routers = statistics};
    const Tensor loss_sum =
        model_->head_cross_entropy(model_->hidden_states(input, runner).hidden, micro.labels, loss_scale,
                                   {.label_smoothing = options_.label_smoothing});
    tape.backward();
    ops::add_into(loss_sum, {pending.totals_.select(0, kLossSum), /*accumulate=*/true});
  }
  return pending;
}

}  // namespace weft::train
