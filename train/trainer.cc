#include "weft/train/trainer.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "weft/distributed/losses.h"
#include "weft/distributed/parallel/static_step.h"
#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/check.h"
#include "weft/train/step_graph.h"

namespace weft::train {
namespace {

using enum StepTensors::Total;

int64_t most_rows_of_a_rank(const Batch& batch, const distributed::Mesh& mesh) {
  return ceil_div(batch.row_count(), mesh.data().size());
}

/// For each micro-batch of a step whose rows go to the ranks round-robin.
std::vector<int64_t> most_tokens_of_a_rank(const Batch& batch, int64_t ranks, int64_t rows_at_once) {
  std::vector<int64_t> most;
  for (int64_t first = 0; first < batch.row_count(); first += ranks * rows_at_once) {
    std::vector<int64_t> tokens(ranks);
    for (int64_t row = first; row < std::min(first + ranks * rows_at_once, batch.row_count()); ++row)
      tokens[row % ranks] += batch.rows[row + 1] - batch.rows[row];
    most.push_back(std::ranges::max(tokens));
  }
  return most;
}

}  // namespace

StepResult PendingStep::wait() const {
  const std::vector<float> totals = sums_->totals.to_floats();
  const auto count = static_cast<double>(std::max<int64_t>(sums_->count, 1));
  StepResult result{.loss = totals[kLossSum] / count,
                    .gradient_norm = totals[kGradientNorm],
                    .skipped = !std::isfinite(totals[kLossSum]) || !std::isfinite(totals[kGradientNorm]),
                    .targets = sums_->targets,
                    .routers = {.expert_loads = sums_->loads.report()},
                    .metrics = sums_->metrics.means(count)};
  report(sums_->auxiliary, result);
  return result;
}

Trainer::Trainer(distributed::ShardedBackbone model, const TrainerOptions& options)
    : model_(std::move(model)),
      options_(options),
      parameters_(model_.trainable_parameters()),
      optimizer_(options.rule, model_.wholes()) {
  if (options.micro_batch < 0 || !(options.clip >= 0)) {
    throw ValueError(absl::StrCat("Trainer: got micro_batch ", options.micro_batch, " and clip ",
                                  options.clip, ", needs both from 0 up"));
  }
  if (!options.objective.forward) {
    options_.objective = cross_entropy_objective({.label_smoothing = options.label_smoothing});
  } else if (options.label_smoothing != 0) {
    throw ValueError("Trainer: label smoothing is for the default objective, cross entropy");
  }
  check_bias_rate(options.routers.bias_rate, model_.backbone());
  check_auxiliary_losses(options, model_.backbone());
  // Ranks make the same number of passes, though their devices may have given them different sizes.
  const distributed::Communicator& world = model_.mesh().world();
  options_.micro_batch = world.minimum(options.micro_batch, "the micro-batch");
  options_.reshard = world.minimum(options.reshard ? 0 : 1, "whether to reshard") == 0;
  if (world.size() > 1) options_.shrink_micro_batch = false;
  ops::Check("Trainer").within("expert_capacity", options.expert_capacity, 0,
                               std::numeric_limits<double>::max());
  if (world.size() > 1 && options_.objective.is_static && model_.backbone().has_static_graph())
    static_step_ = std::make_shared<distributed::StaticStep>();
  if (options.graph_seq <= 0) return;
  if (const std::optional<std::string> need = obstacle_to_a_graph(model_, options))
    throw ValueError("a step as a graph needs " + *need);
  graph_ = std::make_shared<StepGraph>(options.graph_seq, parameters_);
}

PendingStep Trainer::step(const Batch& batch, double learning_rate, int64_t steps_done) {
  PendingStep pending = compute_gradients(batch, steps_done);
  const StepTensors& sums = *pending.sums_;
  const float max_norm = options_.clip == 0 ? std::numeric_limits<float>::infinity() : options_.clip;
  const ops::GradientClip clip = model_.clip_by_global_norm(max_norm, sums.totals.select(0, kLossSum));
  optimizer_.step(parameters_, learning_rate, clip);
  sums.loads.move_selection_biases(options_.routers.bias_rate, clip.skip);
  if (clip.norm.defined()) sums.add(kGradientNorm, clip.norm);
  return pending;
}

PendingStep Trainer::compute_gradients(const Batch& batch, int64_t steps_done) {
  const int64_t all = most_rows_of_a_rank(batch, model_.mesh());
  while (true) {
    const int64_t rows = options_.micro_batch > 0 ? std::min(options_.micro_batch, all) : all;
    try {
      if (const std::optional<PendingStep> done = accumulate(batch, rows, steps_done)) return *done;
    } catch (const OutOfMemoryError&) {
      // Another program may hold part of the device, which no estimate can know.
      if (!options_.shrink_micro_batch || rows <= 1) throw;
      options_.micro_batch = ceil_div(rows, 2);
    }
  }
}

std::optional<PendingStep> Trainer::accumulate(const Batch& batch, int64_t rows_at_once, int64_t steps_done) {
  const nn::PassScope precision(options_.fp8 ? nn::Gemms::fp8 : nn::Gemms::floats);
  model_.clear_gradients();
  model_.keep_gathered(!options_.reshard);
  const absl::Cleanup free_the_weights = [&] { model_.keep_gathered(false); };
  distributed::PassState& passes = pass_state(model_.mesh().world());
  passes.step = static_step_.get();
  const absl::Cleanup end_the_step = [&] { passes.step = nullptr; };
  if (static_step_) {
    static_step_->capacity = options_.expert_capacity;
    static_step_->overflow = Tensor::zeros({1}, f32, model_.device());
  }
  const auto prepared = [&] { return prepare(batch, rows_at_once, steps_done); };
  StepTensors step = graph_ ? graph_->run(prepared, [&](StepTensors& own) { run_passes(own); }) : prepared();
  if (!graph_) run_passes(step);
  step.micro_batches.clear();
  if (!experts_had_room()) return std::nullopt;
  model_.finish_gradients();
  passes.step = nullptr;
  if (options_.edit_gradients) options_.edit_gradients(model_);
  const distributed::Communicator& data = model_.mesh().data();
  for (const AuxiliaryLoss& term : step.auxiliary) {
    if (term.total.defined()) data.all_reduce(term.total, term.total, term.name);
  }
  step.loads.sum_over(data);
  step.metrics.sum_over(data);
  return PendingStep(std::make_shared<const StepTensors>(std::move(step)));
}

bool Trainer::experts_had_room() {
  if (!static_step_ || !static_step_->gathers_tokens) return true;
  const Tensor& overflow = static_step_->overflow;
  model_.mesh().world().all_reduce(overflow, overflow, "the experts' overflow",
                                   distributed::Reduction::maximum);
  const double excess = overflow.to_floats().front();
  // Loads vary between steps, and each overflow costs one.
  constexpr double kMargin = 1.25;
  if (excess > 0) options_.expert_capacity *= kMargin * excess;
  return excess == 0;
}

StepTensors Trainer::prepare(const Batch& batch, int64_t rows_at_once, int64_t steps_done) const {
  const Device device = model_.device();
  // Each loss is a sum over the whole step's count, so micro-batches and meshes change no result.
  const int64_t count = options_.objective.count(batch);
  const auto scale = static_cast<float>(count == 0 ? 0 : 1 / static_cast<double>(count));
  StepTensors step{.totals = Tensor::zeros({kTotalsSize}, f32, device),
                   .targets = batch.targets(),
                   .count = count,
                   .scale = Tensor::from_floats({scale}, {}, f32, device),
                   .auxiliary = auxiliary_losses(model_, options_, batch, steps_done),
                   .loads = ExpertLoads(model_.backbone(), device)};
  const Batch own = batch.share(model_.mesh().data().rank(), model_.mesh().data().size());
  if (graph_) {
    step.micro_batches = graph_->padded_micro_batches(own, rows_at_once, device);
    return step;
  }
  step.most_tokens = most_tokens_of_a_rank(batch, model_.mesh().data().size(), rows_at_once);
  // A rank that is out of rows goes on with none, since the others need its shards.
  for (int64_t row = 0; row < most_rows_of_a_rank(batch, model_.mesh()); row += rows_at_once) {
    step.micro_batches.emplace_back(own, std::min(row, own.row_count()),
                                    std::min(row + rows_at_once, own.row_count()), device);
  }
  return step;
}

void Trainer::run_passes(StepTensors& step) const {
  distributed::ForwardOptions forward{
      .window_total = step.count, .recompute = options_.recompute, .window_scale = step.scale};
  for (size_t number = 0; const MicroBatch& micro : step.micro_batches) {
    if (static_step_) static_step_->most_tokens = step.most_tokens.at(number++);
    forward.routers = step.loads.statistics(micro.rows);
    for (const AuxiliaryLoss& term : step.auxiliary) term.request(micro, forward);
    nn::Tape tape;
    const ObjectiveResult result = options_.objective.forward(model_, micro, forward);
    step.metrics.add(result.metrics, model_.device());
    tape.backward();
    step.add(kLossSum, result.loss.global_sum);
  }
}

}  // namespace weft::train
