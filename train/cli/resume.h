// What `weft train` notes in its checkpoints, and how --resume takes it back.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/train/cli/arguments.h"

namespace weft::train {

/// Where a run starts.
struct Start {
  /// With --resume, finds the newest whole checkpoint and takes the flags that `given` lacks from it.
  static Start find(const TrainArguments& given, const distributed::Communicator& world);

  /// Throws a ValueError that names a change with which the run would not be the checkpoint's.
  void check_same_run(const distributed::CheckpointNotes& now) const;
  /// Says where the run starts, and which flags have changed.
  void announce(const distributed::CheckpointNotes& now, std::ostream& out) const;

  [[nodiscard]] int64_t steps_done() const { return checkpoint ? checkpoint->step() : 0; }

  TrainArguments arguments;
  std::optional<distributed::Checkpoint> checkpoint;
  std::vector<std::string> passed_over;
};

/// `flags` has those that were stated, and those whose default depends on the model or the device.
distributed::CheckpointNotes notes_of_run(const Flags& flags, const nn::Json& config,
                                          const std::string& data_fingerprint);

void warn_of_passed_over(const std::vector<std::string>& problems, std::ostream& out);

/// The first field in which two configs describe different models, or "". Their adaptations do not count.
std::string config_change(const nn::Json& one, const nn::Json& other);

/// The config.json of the run that wrote it.
nn::Json config_of(const distributed::Checkpoint& checkpoint);

/// The arguments of the run that wrote it, without its device and mesh.
TrainArguments arguments_of(const distributed::Checkpoint& checkpoint);

}  // namespace weft::train
