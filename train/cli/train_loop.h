#pragma once

#include <cstdint>
#include <optional>

#include "weft/optim/schedule.h"
#include "weft/train/cli/commands.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/run_folder.h"

namespace weft::train {

/// All that the steps of `weft train` need. Every rank has one.
struct Run {
  const TrainArguments& arguments;
  Trainer& trainer;
  ShuffledBatches& batches;
  const std::optional<PackedRows>& held_out;
  optim::Schedule schedule;
  RunFolder& folder;
  distributed::CheckpointNotes notes;
  int64_t steps_done = 0;

  /// Of the steps done. Gives its path, or none with --keep 0.
  std::optional<nn::Path> save_checkpoint() const {
    return folder.save_checkpoint(steps_done, trainer.sharded(), trainer.optimizer(), notes);
  }
};

/// Runs steps up to the last, or until a stop signal comes, and saves the checkpoints that fall between.
/// Throws if too many steps in a row are not finite.
void run_steps(Run& run, const Console& console);

}  // namespace weft::train
