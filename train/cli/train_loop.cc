// The loop of `weft train`, and how it ends.
//
// A step shows that the weights before it were sound, and says nothing of those that its update leaves. So
// each save is preceded by one more forward and backward pass, on the last batch that had a finite loss.
//
// A fault such as a bad record may strike one rank alone. That rank finishes the step with the others, and
// they all learn of it where they agree on signals. They can then save together before they fail.
#include "weft/train/cli/train_loop.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "weft/jit/runtime/clock.h"
#include "weft/train/cli/progress.h"
#include "weft/train/cli/setup.h"
#include "weft/train/cli/soundness.h"
#include "weft/train/cli/stop_signals.h"
#include "weft/train/evaluate.h"

namespace weft::train {
namespace {

using jit::seconds_now;

/// One bad batch is skipped. So many in a row mean that the weights are at fault.
constexpr int64_t kMostSkippedInARow = 5;
constexpr double kSecondsBetweenCheckpoints = 30 * 60;

bool falls_on(int64_t step, std::optional<int64_t> every) { return every && step % *every == 0; }

/// Grows with each parameter that an optimizer has begun to update.
int64_t updates_begun(const optim::Optimizer& optimizer) {
  int64_t count = 0;
  for (const auto& [id, state] : optimizer.states()) count += 1 + (state.moments ? state.moments->steps : 0);
  return count;
}

class Loop {
 public:
  Loop(Run& run, const Console& console)
      : run_(run), arguments_(run.arguments), console_(console), first_step_(run.steps_done + 1) {
    if (run.steps_done > 0) last_checkpoint_ = run.folder.checkpoints().path_of(run.steps_done);
  }

  void run_steps() {
    if (is_done()) return;
    Progress progress(console_, arguments_.steps);
    run_.batches.seek(run_.steps_done);
    batch_ = run_.batches.next();
    for (bool must_stop = false; !is_done() && !must_stop && fault_.empty();) {
      std::optional<StepMetrics> metrics = take_step();
      if (!metrics) return;
      if (run_.held_out && (is_done() || falls_on(metrics->step, arguments_.evaluate_every)))
        evaluate_held_out(*metrics);
      attempt([&] { run_.folder.log(*metrics); });
      progress.update(*metrics);
      count_skipped(*metrics);

      // The ranks' signals and clocks differ, so they must agree on both.
      const bool is_time = seconds_now() - saved_at_ > kSecondsBetweenCheckpoints;
      const std::vector<bool> anywhere =
          console_.world.any({StopSignals::received(), is_time, !fault_.empty()}, "whether to save or stop");
      must_stop = anywhere[0];
      if (anywhere[2]) share_fault();
      const bool is_due =
          arguments_.save_every ? falls_on(metrics->step, arguments_.save_every) : anywhere[1];
      const bool must_save = is_new_best(*metrics) || (is_due && !metrics->result.skipped);
      if (must_save && !is_done() && !must_stop && fault_.empty()) save_in_passing();
    }
  }

  /// A run that was stopped saves a checkpoint, or its model if it keeps none. One that is done saves both.
  void save_at_the_end() {
    const bool has_progress = run_.steps_done >= first_step_;
    if (!has_progress && !is_done()) throw UserError(fault_);
    if (!are_weights_sound()) {
      throw Error(
          absl::StrCat("the weights after step ", run_.steps_done,
                       " give a loss or a gradient that is not finite, so they are not saved; a lower "
                       "--lr may help"));
    }
    if (!is_done()) console_.notes << "Stopping after step " << run_.steps_done << '\n';
    const bool saves_checkpoint = has_progress && (run_.folder.keeps_checkpoints() || has_newer_model());
    // The checkpoint comes first, so that a run that is killed between the two can be resumed.
    try {
      if (saves_checkpoint) save_checkpoint();
    } catch (const FileError&) {
      // The model is far smaller, and may still fit.
      save_model();
      throw;
    }
    if (is_done() || !saves_checkpoint) {
      save_model();
    } else {
      console_.notes << "Saved a checkpoint. To go on: weft train --resume --out " << arguments_.out.string()
                     << '\n';
    }
    if (!fault_.empty()) throw UserError(fault_);
  }

 private:
  [[nodiscard]] bool is_done() const { return run_.steps_done == arguments_.steps; }
  [[nodiscard]] bool has_newer_model() const { return run_.folder.model_step() > run_.steps_done; }

  /// Keeps a failure of `work` for the end of the run.
  void attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (const OutOfMemoryError& error) {
      const std::string message =
          absl::StrCat(error.what(), "; ", memory_advice(arguments_, run_.trainer.micro_batch()));
      // The other ranks are inside a collective that this one will never join.
      if (console_.world.size() > 1) throw OutOfMemoryError(message);
      fault_ = message;
    } catch (const UserError& error) {
      if (fault_.empty()) fault_ = error.what();
    }
  }

  void share_fault() {
    for (const std::string& message : console_.world.all_gather(fault_, "why the run must stop")) {
      if (message.empty()) continue;
      fault_ = message;
      return;
    }
  }

  /// The same for work with collectives, in which only a process alone can survive a failure.
  void attempt_together(const std::function<void()>& work) {
    const std::string earlier = std::exchange(fault_, "");
    attempt(work);
    if (!fault_.empty() && console_.world.size() > 1) throw UserError(fault_);
    if (!earlier.empty()) fault_ = earlier;
  }

  /// None if the step failed before it changed a weight.
  std::optional<StepMetrics> take_step() {
    Trainer& trainer = run_.trainer;
    const double start = seconds_now();
    const int64_t step = run_.steps_done + 1;
    StepMetrics metrics{.step = step,
                        .epoch = static_cast<double>(step) / static_cast<double>(run_.steps_in_an_epoch),
                        .learning_rate = run_.schedule(run_.steps_done)};
    metrics.input_tokens = batch_.tokens();
    if (run_.peak_flops) metrics.ideal_seconds = run_.flops.of(batch_) / *run_.peak_flops;
    const int64_t updates_before = updates_begun(trainer.optimizer());
    std::optional<PendingStep> pending;
    attempt_together([&] { pending = trainer.step(batch_, metrics.learning_rate, run_.steps_done); });
    if (!pending && updates_begun(trainer.optimizer()) != updates_before) throw UserError(fault_);
    if (!pending) return std::nullopt;

    Batch trained = std::exchange(batch_, {});
    // While the device works.
    if (step < arguments_.steps) attempt([&] { batch_ = run_.batches.next(); });
    metrics.result = pending->wait();
    metrics.seconds = seconds_now() - start;
    metrics.peak_memory_bytes = trainer.sharded().device().memory_use().peak_allocated;
    if (metrics.result.skipped) {
      trainer.optimizer().discount_last_step();
    } else {
      unchecked_ = std::move(trained);
    }
    run_.steps_done = step;
    return metrics;
  }

  void evaluate_held_out(StepMetrics& metrics) {
    const PackedRows& rows = *run_.held_out;
    // A rank that met a bad row in the evaluation would leave the others inside a collective.
    if (console_.world.size() > 1) {
      attempt([&] {
        for (int64_t row = 0; row < rows.size(); ++row) static_cast<void>(rows.batch(std::array{row}));
      });
      share_fault();
      if (!fault_.empty()) return;
    }
    attempt_together([&] {
      const Evaluation evaluation =
          evaluate(run_.trainer.sharded(), rows, run_.trainer.micro_batch(), run_.held_out_objective);
      metrics.held_out_loss = evaluation.loss;
      metrics.held_out_metrics = evaluation.metrics;
    });
  }

  void count_skipped(const StepMetrics& metrics) {
    skipped_in_a_row_ = metrics.result.skipped ? skipped_in_a_row_ + 1 : 0;
    if (skipped_in_a_row_ < std::min(kMostSkippedInARow, arguments_.steps)) return;
    throw Error(absl::StrCat("the loss or its gradient is not finite in any step from ",
                             metrics.step - skipped_in_a_row_ + 1, " to ", metrics.step,
                             ", so the run stops and saves nothing more; a lower --lr may help"));
  }

  bool are_weights_sound() {
    if (unchecked_ && has_sound_weights(run_.trainer, *unchecked_, run_.steps_done)) unchecked_.reset();
    return !unchecked_;
  }

  /// If so, the step becomes the best, and needs a checkpoint.
  bool is_new_best(const StepMetrics& metrics) {
    const std::optional<double> loss = metrics.held_out_loss;
    if (!arguments_.keep_best || !loss || !std::isfinite(*loss)) return false;
    if ((run_.best && run_.best->loss <= *loss) || !are_weights_sound()) return false;
    run_.best = {metrics.step, *loss};
    return true;
  }

  /// All ranks fail together if one cannot write.
  void save_in_passing() {
    if (!run_.folder.keeps_checkpoints() || !are_weights_sound()) return;
    attempt([&] { save_checkpoint(); });
  }

  void save_checkpoint() {
    // The capacity decides which steps are done twice, and so which masks dropout draws.
    if (run_.trainer.sharded().mesh().shape().experts > 1)
      write_list_note(run_.notes, "--ep-capacity",
                      {absl::StrFormat("%.17g", run_.trainer.expert_capacity())});
    if (run_.best) {
      run_.best->write(run_.notes);
      run_.folder.checkpoints().pin(run_.best->step);
    }
    last_checkpoint_ = run_.folder.save_checkpoint(run_.steps_done, run_.trainer.sharded(),
                                                   run_.trainer.optimizer(), run_.notes);
    saved_at_ = seconds_now();
  }

  void save_model() {
    if (has_newer_model()) {
      console_.notes << "The model of step " << run_.folder.model_step() << " stays, since it is newer\n";
      return;
    }
    if (const std::optional<BestStep>& best = run_.best) {
      console_.notes << absl::StrFormat("The best model is that of step %d, with a held-out loss of %.4f\n",
                                        best->step, best->loss);
      if (best->step != run_.steps_done) {
        distributed::Checkpoint(run_.folder.checkpoints().path_of(best->step), console_.world)
            .restore(run_.trainer.sharded());
      }
    }
    const nn::Path saved = run_.folder.save_model(
        run_.steps_done, [&](const nn::Path& to) { run_.write_model(to, last_checkpoint_); });
    console_.notes << "Saved the model in " << saved.string() << '\n';
  }

  Run& run_;
  const TrainArguments& arguments_;
  const Console& console_;
  int64_t first_step_;
  /// Of the next step.
  Batch batch_;
  /// The batch of the last update, unless the weights have been found sound since.
  std::optional<Batch> unchecked_;
  int64_t skipped_in_a_row_ = 0;
  nn::Path last_checkpoint_;
  double saved_at_ = seconds_now();
  /// Why the run must end early, or "".
  std::string fault_;
};

}  // namespace

void run_to_the_end(Run& run, const Console& console) {
  Loop loop(run, console);
  loop.run_steps();
  loop.save_at_the_end();
}

}  // namespace weft::train
