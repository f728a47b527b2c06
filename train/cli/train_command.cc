// `weft train`. The loop is in `run_steps`.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <ostream>

#include "weft/distributed/together.h"
#include "weft/dsl/error.h"
#include "weft/optim/schedule.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/progress.h"
#include "weft/train/cli/setup.h"
#include "weft/train/evaluate.h"
#include "weft/train/memory.h"
#include "weft/train/run_folder.h"

namespace weft::train {
namespace {

using Clock = std::chrono::steady_clock;

optim::Schedule make_schedule(const TrainArguments& arguments, double peak) {
  // The peak is the last step of the warm-up, or else the first step.
  const int64_t falling = std::max<int64_t>(arguments.steps - std::max<int64_t>(arguments.warmup, 1), 1);
  if (arguments.schedule == "constant") return optim::with_warmup(arguments.warmup, optim::constant(peak));
  const auto decay = arguments.schedule == "cosine" ? optim::cosine : optim::linear;
  return optim::with_warmup(arguments.warmup, decay(peak, peak / 10, falling));
}

struct Run {
  Trainer trainer;
  ShuffledBatches batches;
  optim::Schedule schedule;
  const std::optional<PackedRows>& held_out;
  /// Rank 0 alone has it.
  std::optional<RunFolder>& folder;
};

/// Gives the last step's metrics. Stops early at a gradient that is not finite.
StepMetrics run_steps(Run& run, const TrainArguments& arguments, const Console& console) {
  Progress progress(console, arguments.steps);
  Batch batch = run.batches.next();
  for (int64_t step = 1;; ++step) {
    const Clock::time_point start = Clock::now();
    StepMetrics metrics{.step = step, .learning_rate = run.schedule(step - 1)};
    const PendingStep pending = run.trainer.step(batch, metrics.learning_rate);
    batch = run.batches.next();  // While the device works.
    metrics.result = pending.wait();
    metrics.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    metrics.peak_memory_bytes = run.trainer.sharded().device().memory_use().peak_allocated;

    const bool is_last = step == arguments.steps || !std::isfinite(metrics.result.gradient_norm);
    if (run.held_out && (is_last || step % arguments.evaluate_every.value_or(arguments.steps) == 0)) {
      metrics.held_out_loss = evaluate(run.trainer.sharded(), *run.held_out, run.trainer.micro_batch()).loss;
    }
    if (run.folder) run.folder->log(metrics);
    progress.update(metrics);
    if (is_last) return metrics;
  }
}

}  // namespace

void run(const TrainArguments& arguments, const Console& console) {
  Setup setup(arguments.model, console);
  const nn::ModelConfig& config = *setup.source().config;
  const nn::Placement& placement = setup.placement();
  const PackedRows rows = setup.read(arguments.data.files, arguments.data.token_type);
  std::optional<PackedRows> held_out;
  if (!arguments.held_out_files.empty())
    held_out = setup.read(arguments.held_out_files, arguments.data.token_type);
  require_room("the weights, their gradients and AdamW's state",
               state_bytes(config, placement.dtype) * setup.mesh().shape().replicas / console.world.size(),
               placement.device);
  std::optional<RunFolder> folder;
  distributed::on_first_rank(console.world, "the run's folder",
                             [&] { folder.emplace(arguments.out, arguments.overwrite); });
  placement.device.reset_peak_memory();
  const LoadedModel loaded = setup.load();

  const Recipe& recipe = setup.source().recipe;
  const int64_t batch = std::min(arguments.batch.value_or(recipe.batch), rows.size());
  TrainerOptions options = arguments.trainer;
  options.rule = optim::with_masters(optim::adamw(arguments.adam));
  options.micro_batch = std::min(
      batch, arguments.data.micro_batch.value_or(largest_micro_batch(config, placement, batch, setup.seq())));
  options.shrink_micro_batch = !arguments.data.micro_batch;
  console.notes << absl::StrFormat(
      "Training %.1fM parameters in %s on %s (%s): %d rows of up to %d tokens, %d a step, %d at once\n",
      config.parameter_count() / 1e6, to_string(placement.dtype), placement.device.info().id,
      placement.device.info().name, rows.size(), setup.seq(), batch, options.micro_batch);

  Run run{.trainer = Trainer(loaded.sharded, options),
          .batches = ShuffledBatches(rows, batch, arguments.model.seed),
          .schedule = make_schedule(arguments, arguments.learning_rate.value_or(recipe.learning_rate)),
          .held_out = held_out,
          .folder = folder};
  StepMetrics last;
  try {
    last = run_steps(run, arguments, console);
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(absl::StrCat(error.what(), "; a smaller --micro-batch or --seq needs less"));
  }

  if (!folder) setup.save(loaded, {});
  const nn::Path saved = folder ? folder->save_model([&](const nn::Path& to) { setup.save(loaded, to); })
                                : arguments.out / "model";
  if (!std::isfinite(last.result.gradient_norm)) {
    throw Error(absl::StrCat("the gradient of step ", last.step,
                             " is not finite, so the run stops; a lower --lr may help. ", saved.string(),
                             " has the weights from before that step"));
  }
  console.notes << "Saved the model in " << saved.string() << '\n';
}

}  // namespace weft::train
