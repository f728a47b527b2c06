#include "weft/train/cli/train_loop.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "weft/jit/runtime/clock.h"
#include "weft/train/cli/progress.h"
#include "weft/train/cli/stop_signals.h"
#include "weft/train/evaluate.h"

namespace weft::train {
namespace {

using jit::seconds_now;

/// One bad batch is skipped. So many in a row mean that the weights are at fault.
constexpr int64_t kMostSkippedInARow = 5;
constexpr double kSecondsBetweenCheckpoints = 30 * 60;

bool falls_on(int64_t step, std::optional<int64_t> every) { return every && step % *every == 0; }

}  // namespace

void run_steps(Run& run, const Console& console) {
  const TrainArguments& arguments = run.arguments;
  Trainer& trainer = run.trainer;
  Progress progress(console, arguments.steps);
  int64_t skipped_in_a_row = 0;
  double saved_at = seconds_now();
  run.batches.seek(run.steps_done);
  Batch batch = run.batches.next();

  while (run.steps_done < arguments.steps) {
    const double start = seconds_now();
    StepMetrics metrics{.step = run.steps_done + 1, .learning_rate = run.schedule(run.steps_done)};
    const PendingStep pending = trainer.step(batch, metrics.learning_rate, run.steps_done);
    batch = run.batches.next();  // While the device works.
    metrics.result = pending.wait();
    metrics.seconds = seconds_now() - start;
    metrics.peak_memory_bytes = trainer.sharded().device().memory_use().peak_allocated;
    if (metrics.result.skipped) trainer.optimizer().discount_last_step();
    const bool is_last = ++run.steps_done == arguments.steps;

    if (run.held_out && (is_last || falls_on(metrics.step, arguments.evaluate_every))) {
      metrics.held_out_loss = evaluate(trainer.sharded(), *run.held_out, trainer.micro_batch()).loss;
    }
    run.folder.log(metrics);
    progress.update(metrics);

    skipped_in_a_row = metrics.result.skipped ? skipped_in_a_row + 1 : 0;
    if (skipped_in_a_row == std::min(kMostSkippedInARow, arguments.steps)) {
      throw Error(absl::StrCat("the loss or its gradient is not finite in any step from ",
                               metrics.step - skipped_in_a_row + 1, " to ", metrics.step,
                               ", so the run stops and saves nothing more; a lower --lr may help"));
    }

    // The ranks' signals and clocks differ, so they must agree on both.
    const std::vector<bool> anywhere =
        console.world.any({StopSignals::received(), seconds_now() - saved_at > kSecondsBetweenCheckpoints},
                          "whether to save or stop");
    const bool must_stop = anywhere[0];
    const bool is_time = anywhere[1];
    if (is_last || must_stop) return;
    const bool is_due = arguments.save_every ? falls_on(metrics.step, arguments.save_every) : is_time;
    // Weights that may be at fault must not push an earlier checkpoint out.
    if (is_due && !metrics.result.skipped) {
      run.save_checkpoint();
      saved_at = seconds_now();
    }
  }
}

}  // namespace weft::train
