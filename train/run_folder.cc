#include "weft/train/run_folder.h"

#include <absl/strings/str_cat.h>

#include <random>
#include <utility>

#include "weft/distributed/collectives/together.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/folders.h"

namespace weft::train {
namespace {

namespace fs = std::filesystem;
using distributed::on_first_rank;

constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kModel = "model";

void refuse_another_run(const nn::Path& path, const RunFolderOptions& options) {
  if (options.overwrite || options.has_checkpoint) return;
  std::error_code ignored;
  const bool has_model = fs::exists(path / kModel, ignored);
  if (options.resume && has_model) {
    throw FileError(path.string() +
                    " holds a model but no checkpoint to resume: choose another --out, or give --overwrite");
  }
  if (!options.resume && (has_model || RunLog::has_steps(path) || fs::exists(path / kCheckpoints, ignored))) {
    throw FileError(path.string() +
                    " holds another run: choose another --out, or give --resume or --overwrite");
  }
}

/// Hosts may each have a folder of their own under one name. Only a new file tells those from a shared one.
void check_shared(const nn::Path& path, const distributed::Communicator& world) {
  if (world.size() == 1) return;
  const nn::Path probe =
      path / world.broadcast(absl::StrCat(".probe-", std::random_device()()), "a file's name");
  on_first_rank(world, "testing the run's folder", [&] { nn::write_text(probe, ""); });
  std::error_code ignored;
  const int64_t first_blind =
      world.minimum(fs::exists(probe, ignored) ? world.size() : world.rank(), "seeing --out");
  if (world.rank() == 0) fs::remove(probe, ignored);
  if (first_blind < world.size()) {
    throw FileError(absl::StrCat("rank ", first_blind, " does not see the ", path.string(),
                                 " of rank 0: --out needs to be on a file system that all ranks share"));
  }
}

}  // namespace

RunFolder::RunFolder(nn::Path path, distributed::Communicator world, const RunFolderOptions& options)
    : path_(std::move(path)), world_(std::move(world)) {
  on_first_rank(world_, "opening the run's folder", [&] {
    nn::create_folder(path_);
    refuse_another_run(path_, options);
    log_.emplace(path_);
  });
  check_shared(path_, world_);
  if (options.keep > 0) checkpoints_.emplace(path_ / kCheckpoints, world_, options.keep);
}

std::optional<distributed::Checkpoint> RunFolder::newest_checkpoint(const nn::Path& path,
                                                                    const distributed::Communicator& world,
                                                                    std::vector<std::string>* passed_over) {
  return distributed::CheckpointFolder(path / kCheckpoints, world).newest(passed_over);
}

void RunFolder::log(const StepMetrics& metrics) {
  // Another run's checkpoints must be gone before this one's log could be resumed with them.
  if (metrics.step == 1) distributed::CheckpointFolder(path_ / kCheckpoints, world_).clear();
  if (log_) log_->add(metrics);
}

std::optional<nn::Path> RunFolder::save_checkpoint(int64_t step, const distributed::ShardedModel& model,
                                                   const optim::Optimizer& optimizer,
                                                   const distributed::CheckpointNotes& notes) {
  if (!checkpoints_) return std::nullopt;
  if (log_) log_->sync();
  return checkpoints_->save(step, model, optimizer, notes);
}

nn::Path RunFolder::save_model(const std::function<void(const nn::Path&)>& write) const {
  nn::Path model = path_ / kModel;
  on_first_rank(world_, "preparing the model's folder", [&] { nn::stage_folder(model); });
  try {
    write(nn::staging_path(model));
  } catch (const Error&) {
    std::error_code ignored;
    if (world_.rank() == 0) fs::remove_all(nn::staging_path(model), ignored);
    throw;
  }
  on_first_rank(world_, "finishing the model's folder", [&] { nn::publish_folder(model); });
  return model;
}

}  // namespace weft::train
