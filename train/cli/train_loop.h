#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "weft/optim/schedule.h"
#include "weft/train/cli/commands.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/run_folder.h"
#include "weft/train/run_notes.h"
#include "weft/train/utilization.h"

namespace weft::train {

/// All that the steps of `weft train` need. Every rank has one.
struct Run {
  const TrainArguments& arguments;
  Trainer& trainer;
  ShuffledBatches& batches;
  const std::optional<PackedRows>& held_out;
  /// The trainer's, without label smoothing.
  TrainingObjective held_out_objective;
  int64_t steps_in_an_epoch;
  optim::Schedule schedule;
  StepFlops flops;
  /// Of all ranks together, if that is known.
  std::optional<double> peak_flops;
  RunFolder& folder;
  distributed::CheckpointNotes notes;
  /// Fills an empty folder. It reads no file that the run started from. `checkpoint` is one of this run, or
  /// empty.
  std::function<void(const nn::Path& folder, const nn::Path& checkpoint)> write_model;
  int64_t steps_done = 0;
  std::optional<BestStep> best;
};

/// Runs steps up to the last, or until a stop signal comes, and saves checkpoints and the model. If the data,
/// the disk or the memory fails between two steps, it saves first and then throws. Weights that are not
/// finite are never saved, and end the run with an error.
void run_to_the_end(Run& run, const Console& console);

}  // namespace weft::train
