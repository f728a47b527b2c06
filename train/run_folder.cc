#include "weft/train/run_folder.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <utility>

#include "weft/distributed/collectives/together.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/folders.h"
#include "weft/train/model_record.h"
#include "weft/train/run_notes.h"

namespace weft::train {
namespace {

namespace fs = std::filesystem;
using distributed::Checkpoint;
using distributed::on_first_rank;

constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kModel = "model";

/// Weft 0.1 wrote no record, so the step of its model is inferred from the log. A run saves a model only at
/// its end, or when it stops and keeps no checkpoints.
int64_t inferred_model_step(int64_t last_logged, const std::optional<Checkpoint>& newest) {
  if (!newest) return last_logged;
  constexpr double kUsualSteps = 300;
  double planned = 0;
  const auto stated = newest->notes().find("--steps");
  if (stated == newest->notes().end() || !absl::SimpleAtod(stated->second, &planned)) planned = kUsualSteps;
  return last_logged > newest->step() && static_cast<double>(last_logged) >= planned ? last_logged : 0;
}

/// None if no run wrote the folder's model/.
std::optional<ModelRecord> find_model(const nn::Path& path, const std::optional<Checkpoint>& newest = {}) {
  std::error_code ignored;
  if (fs::is_symlink(path / kModel, ignored)) return std::nullopt;
  if (std::optional<ModelRecord> record = ModelRecord::read(path / kModel)) return record;
  if (!fs::exists(path / kModel / "config.json", ignored)) return std::nullopt;
  const RunLog::Summary log = RunLog::summarize(path);
  if (!log.is_of_first_release && !(log.is_empty && newest)) return std::nullopt;
  return ModelRecord::of_first_release(path / kModel, inferred_model_step(log.last_step, newest));
}

/// What a new model may take the place of. A record that has been damaged since the start must not cost the
/// run its weights.
ModelRecord replaceable_model(const nn::Path& path) {
  try {
    return find_model(path).value_or(ModelRecord());
  } catch (const FileError&) {
    return {};
  }
}

void refuse_others_files(const nn::Path& path, const RunFolderOptions& options, bool has_model) {
  const auto refuse = [&](const char* name) {
    throw FileError(
        (path / name).string() +
        " was not written by weft train, which would replace it: move it, or choose another --out");
  };
  std::error_code ignored;
  const fs::file_status model = fs::symlink_status(path / kModel, ignored);
  if (!has_model && fs::exists(model) && !(fs::is_directory(model) && fs::is_empty(path / kModel, ignored)))
    refuse(kModel);
  if (options.checkpoint) return;
  const RunLog::Summary log = RunLog::summarize(path);
  if (log.is_foreign) refuse("metrics.jsonl");
  if (options.overwrite) return;
  if (options.resume && has_model) {
    throw FileError(path.string() +
                    " holds a model but no checkpoint to resume: choose another --out, or give --overwrite");
  }
  if (!options.resume && (has_model || !log.is_empty || fs::exists(path / kCheckpoints, ignored))) {
    throw FileError(path.string() +
                    " holds another run: choose another --out, or give --resume or --overwrite");
  }
}

void write_run_config(const nn::Path& path, const std::string& text) {
  const std::string heading =
      "# The flags of this run, for --config. weft train writes this file at each start.";
  std::string first_line;
  if (std::getline(std::ifstream(path), first_line) && first_line != heading) return;
  nn::write_text(path, heading + "\n" + text);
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
    : path_(std::move(path)),
      world_(std::move(world)),
      checkpoints_(path_ / kCheckpoints, world_, std::max<int64_t>(options.keep, 1)),
      keeps_checkpoints_(options.keep > 0),
      config_text_(options.config_text) {
  on_first_rank(world_, "opening the run's folder", [&] {
    nn::create_folder(path_);
    const std::optional<ModelRecord> model = find_model(path_, options.checkpoint);
    refuse_others_files(path_, options, model.has_value());
    log_.emplace(path_);
    if (!model) return;
    // The log, from which the record of a model of 0.1 is inferred, is about to change.
    if (!ModelRecord::read(path_ / kModel)) model->write(path_ / kModel);
    if (options.checkpoint) model_step_ = model->step;
  });
  model_step_ = world_.sum(model_step_, "the step of the saved model");
  check_shared(path_, world_);
}

std::optional<std::variant<nn::Path, Checkpoint>> RunFolder::latest(const nn::Path& path,
                                                                    std::vector<std::string>* passed_over) {
  std::error_code ignored;
  const bool has_model = fs::exists(path / kModel / "config.json", ignored);
  // Checking a checkpoint takes long, and its name tells whether it is worth it.
  const distributed::CheckpointFolder checkpoints(path / kCheckpoints);
  const std::vector<int64_t> steps = checkpoints.steps();
  const std::optional<ModelRecord> record = ModelRecord::read(path / kModel);
  if (has_model && (steps.empty() || (record && record->step >= steps.front()))) return path / kModel;

  const std::optional<Checkpoint> newest = checkpoints.newest(passed_over);
  if (!newest) return std::nullopt;
  const std::optional<ModelRecord> model = record ? record : find_model(path, newest);
  if (has_model && model && model->step >= newest->step()) return path / kModel;
  const std::optional<BestStep> best = BestStep::read(newest->notes());
  return best && best->step != newest->step() ? Checkpoint(checkpoints.path_of(best->step)) : *newest;
}

std::optional<distributed::Checkpoint> RunFolder::newest_checkpoint(const nn::Path& path,
                                                                    const distributed::Communicator& world,
                                                                    std::vector<std::string>* passed_over) {
  return distributed::CheckpointFolder(path / kCheckpoints, world).newest(passed_over);
}

void RunFolder::log(const StepMetrics& metrics) {
  if (metrics.step == 1) {
    // Another run's checkpoints must be gone before this one's log could be resumed with them.
    checkpoints_.clear();
    // Its model stays for now, but is older than any step of this run.
    on_first_rank(world_, "marking another run's model", [&] {
      if (const std::optional<ModelRecord> model = find_model(path_))
        ModelRecord{.step = 0, .files = model->files}.write(path_ / kModel);
    });
  }
  if (!log_) return;
  log_->add(metrics);
  if (!config_text_.empty()) write_run_config(path_ / "config.toml", std::exchange(config_text_, ""));
}

nn::Path RunFolder::save_checkpoint(int64_t step, const distributed::ShardedModel& model,
                                    const optim::Optimizer& optimizer,
                                    const distributed::CheckpointNotes& notes) {
  if (log_) log_->sync();
  return checkpoints_.save(step, model, optimizer, notes);
}

nn::Path RunFolder::save_model(int64_t step, const std::function<void(const nn::Path&)>& write) {
  nn::Path model = path_ / kModel;
  const nn::Path staging = nn::staging_path(model);
  on_first_rank(world_, "preparing the model's folder", [&] { nn::stage_folder(model); });
  try {
    write(staging);
  } catch (const Error&) {
    std::error_code ignored;
    if (world_.rank() == 0) fs::remove_all(staging, ignored);
    throw;
  }
  on_first_rank(world_, "finishing the model's folder", [&] {
    ModelRecord{.step = step, .files = nn::entry_names(staging)}.write(staging);
    const ModelRecord old = replaceable_model(path_);
    nn::publish_folder(model, [&](const std::string& name) { return old.lists(name); });
  });
  model_step_ = step;
  return model;
}

}  // namespace weft::train
