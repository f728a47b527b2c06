// How --resume takes a run's flags back from its checkpoint, and what may change.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/train/cli/arguments.h"
#include "weft/train/run_notes.h"

namespace weft::train {

/// Where a run starts.
struct Start {
  /// With --resume, finds the newest whole checkpoint and takes the flags that `given` lacks from it.
  static Start find(const TrainArguments& given, const distributed::Communicator& world);

  /// Throws a ValueError that names a change with which the run would not be the checkpoint's.
  void check_same_run(const distributed::CheckpointNotes& now) const;
  /// Says where the run starts, and which flags have changed.
  void announce(const distributed::CheckpointNotes& now, std::ostream& out) const;

  /// What --keep-best goes on from.
  [[nodiscard]] std::optional<BestStep> best_so_far(const distributed::CheckpointNotes& now) const;

  /// Version 0.1 took a bias of two dimensions for a matrix, so it decayed it and gave it to Muon. A run that
  /// it began goes on like that. These mark the notes of any other run, and give the model that run's roles.
  void note_roles(distributed::CheckpointNotes& notes) const;
  void restore_roles(nn::Module& model) const;

  [[nodiscard]] int64_t steps_done() const { return checkpoint ? checkpoint->step() : 0; }

  TrainArguments arguments;
  std::optional<distributed::Checkpoint> checkpoint;
  std::vector<std::string> passed_over;
};

/// `flags` has those that were stated, and those whose default depends on the model or the device.
distributed::CheckpointNotes notes_of_flags(const Flags& flags);

}  // namespace weft::train
