#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/train/run_log.h"

namespace weft::train {

struct RunFolderOptions {
  bool overwrite = false;
  bool resume = false;
  /// The one that `resume` found.
  std::optional<distributed::Checkpoint> checkpoint;
  /// The most checkpoints; 0 for none.
  int64_t keep = 2;
  /// The run's flags as TOML, for config.toml.
  std::string config_text;
};

/// The folder that a run writes: its log, config.toml, checkpoints/ and model/. One run at a time holds it.
/// Every rank makes the same calls.
class RunFolder {
 public:
  /// Creates it, and checks that every rank sees it. One that holds another run is refused unless that is
  /// overwritten or resumed. Even then the other's log and checkpoints stay until this run has made a step,
  /// and its model until this run has saved its own. A model/ or a log that no run wrote is always refused.
  RunFolder(nn::Path path, distributed::Communicator world, const RunFolderOptions& options);

  /// The latest weights of the run in `path`: its model's folder, or its newest checkpoint if that is of a
  /// later step. Under --keep-best it is the best checkpoint. None if it has neither.
  static std::optional<std::variant<nn::Path, distributed::Checkpoint>> latest(
      const nn::Path& path, std::vector<std::string>* passed_over = nullptr);

  /// As `CheckpointFolder::newest`, for the run in `path`.
  static std::optional<distributed::Checkpoint> newest_checkpoint(
      const nn::Path& path, const distributed::Communicator& world = {},
      std::vector<std::string>* passed_over = nullptr);

  /// The step of this run at which model/ was saved, or 0. It is later than the checkpoint's if the run has
  /// gone on from there without checkpoints.
  [[nodiscard]] int64_t model_step() const { return model_step_; }
  [[nodiscard]] bool keeps_checkpoints() const { return keeps_checkpoints_; }

  [[nodiscard]] distributed::CheckpointFolder& checkpoints() { return checkpoints_; }

  /// The first call also writes config.toml, unless the user has a file of that name there.
  void log(const StepMetrics& metrics);

  /// Gives its path. A run that keeps no checkpoints may still save one, in place of any other.
  nn::Path save_checkpoint(int64_t step, const distributed::ShardedModel& model,
                           const optim::Optimizer& optimizer, const distributed::CheckpointNotes& notes);

  /// Has `write` fill an empty folder, which then becomes model/. Gives that path.
  nn::Path save_model(int64_t step, const std::function<void(const nn::Path&)>& write);

 private:
  nn::Path path_;
  distributed::Communicator world_;
  /// On rank 0.
  std::optional<RunLog> log_;
  distributed::CheckpointFolder checkpoints_;
  bool keeps_checkpoints_;
  /// Until it has been written.
  std::string config_text_;
  int64_t model_step_ = 0;
};

}  // namespace weft::train
