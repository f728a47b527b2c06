#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/train/run_log.h"

namespace weft::train {

struct RunFolderOptions {
  bool overwrite = false;
  bool resume = false;
  /// Whether `resume` found a checkpoint.
  bool has_checkpoint = false;
  /// The most checkpoints; 0 for none.
  int64_t keep = 2;
};

/// The folder that a run writes: its log, checkpoints/ and model/. One run at a time holds it. Every rank
/// makes the same calls.
class RunFolder {
 public:
  /// Creates it, and checks that every rank sees it. One that holds another run is refused unless that is
  /// overwritten or resumed. Even then the other's log and checkpoints stay until this run has made a step,
  /// and its model until this run has saved its own.
  RunFolder(nn::Path path, distributed::Communicator world, const RunFolderOptions& options);

  /// As `CheckpointFolder::newest`, for the run in `path`.
  static std::optional<distributed::Checkpoint> newest_checkpoint(
      const nn::Path& path, const distributed::Communicator& world = {},
      std::vector<std::string>* passed_over = nullptr);

  void log(const StepMetrics& metrics);

  /// Gives its path, or none if no checkpoints are kept.
  std::optional<nn::Path> save_checkpoint(int64_t step, const distributed::ShardedModel& model,
                                          const optim::Optimizer& optimizer,
                                          const distributed::CheckpointNotes& notes);

  /// Has `write` fill an empty folder, which then becomes model/. Gives that path.
  nn::Path save_model(const std::function<void(const nn::Path&)>& write) const;

 private:
  nn::Path path_;
  distributed::Communicator world_;
  /// On rank 0.
  std::optional<RunLog> log_;
  std::optional<distributed::CheckpointFolder> checkpoints_;
};

}  // namespace weft::train
