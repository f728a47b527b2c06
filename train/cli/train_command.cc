// `weft train`, before and after its loop.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/train/cli/optimizer_flags.h"
#include "weft/train/cli/resume.h"
#include "weft/train/cli/setup.h"
#include "weft/train/cli/stop_signals.h"
#include "weft/train/cli/train_loop.h"

namespace weft::train {
namespace {

/// The stated flags, and those that a resumed run must not work out anew.
Flags settled_flags(const TrainArguments& arguments, const Setup& setup, int64_t batch) {
  Flags flags = arguments.stated;
  flags["--batch"] = {absl::StrCat(batch)};
  flags["--seq"] = {absl::StrCat(setup.seq())};
  flags["--seed"] = {absl::StrCat(arguments.model.seed)};
  flags["--dtype"] = {to_string(setup.placement().dtype)};
  flags["--optimizer"] = {arguments.optimizer};
  flags.try_emplace("--lr", std::vector{absl::StrCat(peak_rate(arguments, setup.source().recipe))});
  std::error_code ignored;
  if (!setup.source().folder.empty() || std::filesystem::is_regular_file(arguments.model.name, ignored)) {
    flags["--model"] = {std::filesystem::absolute(arguments.model.name)};
  }
  return flags;
}

void describe_run(const Setup& setup, int64_t rows, int64_t batch, int64_t micro_batch, std::ostream& notes) {
  const nn::ModelConfig& config = *setup.source().config;
  const nn::Placement& placement = setup.placement();
  notes << absl::StrFormat(
      "Training %s%.1fM parameters in %s on %s (%s): %d row%s of up to %d tokens, %d a step, %d at once\n",
      config.adaptation.lora ? "adapters on " : "", config.parameter_count() / 1e6,
      to_string(placement.dtype), placement.device.info().id, placement.device.info().name, rows,
      rows == 1 ? "" : "s", setup.seq(), batch, micro_batch);
  if (setup.mesh().world().size() > 1) {
    notes << "On " << to_string(setup.mesh().shape())
          << ". To save and stop, send mpirun SIGUSR1: after Ctrl-C it leaves little time to save\n";
  }
}

/// A run that was stopped saves a checkpoint, or its model if it keeps none. One that is done saves both.
void save_at_the_end(const Run& run, const Start& start,
                     const std::function<void(const nn::Path&)>& write_model, std::ostream& notes) {
  const auto save_model = [&] {
    const nn::Path saved = run.folder.save_model(write_model);
    notes << "Saved the model in " << saved.string() << '\n';
  };
  if (run.steps_done < run.arguments.steps) {
    notes << "Stopping after step " << run.steps_done << '\n';
    if (!run.save_checkpoint()) return save_model();
    notes << "Saved a checkpoint. To go on: weft train --resume --out " << run.arguments.out.string() << '\n';
    return;
  }
  // The checkpoint comes first, so that a run that is killed between the two can be resumed.
  try {
    if (run.steps_done > start.steps_done()) run.save_checkpoint();
  } catch (const FileError&) {
    // The model is far smaller, and may still fit.
    save_model();
    throw;
  }
  save_model();
}

}  // namespace

void run(const TrainArguments& given, const Console& console) {
  const Start start = Start::find(given, console.world);
  const TrainArguments& arguments = start.arguments;
  if (arguments.save_every && arguments.keep == 0) throw ValueError("--save-every needs a --keep above 0");
  Setup setup(arguments.model, console);
  const Recipe& recipe = setup.source().recipe;

  const int64_t asked_batch = arguments.batch.value_or(recipe.batch);
  ShuffledBatches batches = setup.batches(arguments.data, asked_batch, arguments.model.seed);
  std::optional<PackedRows> held_out;
  if (!arguments.held_out_files.empty())
    held_out = setup.read(arguments.held_out_files, arguments.data.token_type);
  const distributed::CheckpointNotes notes = notes_of_run(
      settled_flags(arguments, setup, asked_batch), setup.source().config->source, batches.fingerprint());
  start.check_same_run(notes);
  const int64_t batch = std::min(asked_batch, batches.rows());
  TrainerOptions options = arguments.trainer;
  options.micro_batch = setup.fit_micro_batch(arguments, batch);
  RunFolder folder(arguments.out, console.world,
                   {.overwrite = arguments.overwrite,
                    .resume = arguments.resume,
                    .has_checkpoint = start.checkpoint.has_value(),
                    .keep = arguments.keep});
  setup.placement().device.reset_peak_memory();
  const LoadedModel loaded = start.checkpoint ? setup.load_blank() : setup.load();

  options.rule = make_rule(arguments, loaded.sharded);
  options.shrink_micro_batch = !arguments.data.micro_batch;
  Trainer trainer(loaded.sharded, options);
  if (start.checkpoint) start.checkpoint->restore(loaded.sharded, trainer.optimizer());

  const StopSignals signals;
  describe_run(setup, batches.rows(), batch, trainer.micro_batch(), console.notes);
  start.announce(notes, console.notes);
  Run run{.arguments = arguments,
          .trainer = trainer,
          .batches = batches,
          .held_out = held_out,
          .schedule = make_schedule(arguments, recipe),
          .folder = folder,
          .notes = notes,
          .steps_done = start.steps_done()};
  // Not `with_memory_advice`, since the micro-batch may shrink during the run.
  try {
    run_steps(run, console);
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(absl::StrCat(error.what(), "; ", memory_advice(arguments, trainer.micro_batch())));
  }
  save_at_the_end(run, start, [&](const nn::Path& to) { setup.save(loaded, to); }, console.notes);
}

}  // namespace weft::train
