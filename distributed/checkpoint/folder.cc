// Writing, finding and removing checkpoints.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <span>
#include <utility>

#include "weft/distributed/checkpoint.h"
#include "weft/distributed/checkpoint/checksums.h"
#include "weft/distributed/checkpoint/manifest.h"
#include "weft/distributed/collectives/together.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/folders.h"
#include "weft/nn/io/safetensors.h"
#include "weft/ops/check.h"

namespace weft::distributed {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";

std::string name_of(int64_t step) { return absl::StrFormat("%s%08d", std::string(kPrefix), step); }

/// Whether a checkpoint's folder may have a file of this name.
bool is_checkpoint_file(const std::string& name) {
  static const std::regex tensors(R"((rank|frozen)-\d{5,}\.safetensors)");
  return name == kManifestFile || name == kChecksumsFile || std::regex_match(name, tensors);
}

/// The highest first. Another program's folder of the same name is no checkpoint.
std::vector<int64_t> steps_in(const nn::Path& folder) {
  std::vector<int64_t> steps;
  for (const std::string& name : nn::entry_names(folder)) {
    int64_t step = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &step) &&
        name == name_of(step) && std::ranges::any_of(nn::entry_names(folder / name), is_checkpoint_file)) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

/// Of checkpoints that were being written or removed, by this version or an earlier one.
void remove_remains(const nn::Path& folder) {
  static const std::regex remains(R"(step-\d{8,}(\.old)?(\.weft)?\.partial)");
  for (const std::string& name : nn::entry_names(folder)) {
    std::error_code ignored;
    if (std::regex_match(name, remains)) fs::remove_all(folder / name, ignored);
  }
}

/// What one rank has to write.
struct Share {
  Manifest manifest;
  std::vector<nn::NamedTensor> changing;
  std::vector<nn::NamedTensor> frozen;
  /// Of the whole model, so that all ranks agree on whether there are files of frozen parameters.
  std::vector<nn::ParameterId> frozen_ids;
};

Share share_of(const ShardedModel& model, const optim::States& states) {
  Share share{.manifest = {.mesh = model.mesh().shape()}};
  for (const auto& [name, parameter, piece] : model.shards()) {
    Buffers buffers{.value = parameter.value()};
    if (parameter.trainable() && states.contains(parameter.id())) buffers.state = states.at(parameter.id());
    SavedParameter saved{.name = name,
                         .shape = piece.whole_shape(),
                         .dtype = parameter.value().dtype(),
                         .distribution = piece.distribution(),
                         .frozen = !parameter.trainable() && !parameter.is_buffer(),
                         .buffers = buffers.present()};
    if (const std::optional<optim::Moments>& moments = buffers.state.moments) {
      saved.steps = moments->steps;
      if (moments->first.defined() && moments->first.dtype() == bf16) saved.moments_dtype = bf16;
    }
    for (const std::string& buffer : std::span(saved.buffers).subspan(1)) {
      ops::Check("CheckpointFolder::save")
          .tensor(name + "/" + buffer, buffers[buffer], piece.shape(), saved.dtype_of(buffer));
    }
    if (saved.frozen) share.frozen_ids.push_back(parameter.id());
    if (piece.is_first_copy()) {
      for (const std::string& buffer : saved.buffers) {
        (saved.frozen ? share.frozen : share.changing).push_back({name + "/" + buffer, buffers[buffer]});
      }
    }
    share.manifest.parameters.push_back(std::move(saved));
  }
  return share;
}

}  // namespace

CheckpointFolder::CheckpointFolder(nn::Path path, Communicator world, int64_t keep)
    : path_(std::move(path)), world_(std::move(world)), keep_(keep) {
  if (keep < 1) throw ValueError(absl::StrCat("CheckpointFolder: keep is ", keep, ", needs at least 1"));
}

nn::Path CheckpointFolder::save(int64_t step, const ShardedModel& model, const optim::Optimizer& optimizer,
                                const CheckpointNotes& notes) {
  if (step < 0)
    throw ValueError(absl::StrCat("CheckpointFolder::save: step is ", step, ", needs at least 0"));
  if (model.mesh().shape().ranks() != world_.size() || model.mesh().rank() != world_.rank()) {
    throw ValueError(
        "CheckpointFolder::save: the folder was opened for other ranks than the model's mesh has");
  }
  Share share = share_of(model, optimizer.states());
  share.manifest.step = step;
  share.manifest.notes = notes;
  nn::Path target = path_ / name_of(step);
  const nn::Path staging = nn::staging_path(target);
  const std::string frozen_name = tensor_file(/*frozen=*/true, world_.rank());

  std::string lines;
  std::string frozen_line;
  const auto write_own_files = [&] {
    const nn::Path changing = staging / tensor_file(/*frozen=*/false, world_.rank());
    nn::write_safetensors(changing, share.changing);
    lines = checksum_line(changing);
    if (share.frozen_ids.empty()) return;
    std::error_code no_link = std::make_error_code(std::errc::no_such_file_or_directory);
    if (share.frozen_ids == frozen_.ids) fs::create_hard_link(frozen_.path, staging / frozen_name, no_link);
    if (no_link) nn::write_safetensors(staging / frozen_name, share.frozen);
    frozen_line = no_link ? checksum_line(staging / frozen_name) : frozen_.checksum_line;
  };

  try {
    on_first_rank(world_, "preparing a checkpoint", [&] {
      remove_remains(path_);
      nn::stage_folder(target);
    });
    together(world_, "writing a checkpoint", write_own_files);
    const std::vector<std::string> all_lines =
        world_.all_gather(lines + frozen_line, "a checkpoint's checksums");
    on_first_rank(world_, "finishing a checkpoint", [&] {
      nn::write_text(staging / kManifestFile, share.manifest.text());
      nn::write_text(staging / kChecksumsFile,
                     checksum_line(staging / kManifestFile) + absl::StrJoin(all_lines, ""));
      nn::publish_folder(target, is_checkpoint_file);
    });
  } catch (const FileError&) {
    // A full disk gets its room back.
    if (world_.rank() == 0) remove_remains(path_);
    throw;
  }
  frozen_ = {target / frozen_name, frozen_line, share.frozen_ids};

  on_first_rank(world_, "removing old checkpoints", [&] {
    // One of a later step was passed over as damaged, and must not push a whole one out.
    int64_t kept = 0;
    for (const int64_t other : steps_in(path_)) {
      if (other <= step && ++kept > keep_ && other != pinned_)
        nn::remove_folder(path_ / name_of(other), is_checkpoint_file);
    }
  });
  return target;
}

std::optional<Checkpoint> CheckpointFolder::newest(std::vector<std::string>* passed_over) const {
  std::string list;
  on_first_rank(world_, "looking for checkpoints", [&] {
    for (const int64_t step : steps_in(path_)) list += name_of(step) + " ";
  });
  list = world_.broadcast(list, "the list of checkpoints");

  std::vector<std::string> problems;
  for (const absl::string_view name : absl::StrSplit(list, ' ', absl::SkipEmpty())) {
    try {
      Checkpoint found(path_ / std::string(name), world_);
      if (passed_over != nullptr) *passed_over = problems;
      return found;
    } catch (const DamagedCheckpointError& error) {
      problems.emplace_back(error.what());
    }
  }
  if (problems.empty()) return std::nullopt;
  throw DamagedCheckpointError(path_.string() + " has no whole checkpoint: " + problems.front());
}

void CheckpointFolder::continue_from(const Checkpoint& checkpoint, const ShardedModel& model) {
  const auto frozen_layout = [](const Manifest& manifest) {
    std::map<std::string, Distribution> layout;
    for (const SavedParameter& saved : manifest.parameters) {
      if (saved.frozen) layout[saved.name] = {saved.distribution.cuts, saved.distribution.fully_sharded};
    }
    return layout;
  };
  const Share share = share_of(model, {});
  const Manifest saved = Manifest::parse(nn::Json::read(checkpoint.path() / kManifestFile));
  if (saved.mesh != share.manifest.mesh || frozen_layout(saved) != frozen_layout(share.manifest)) return;
  const std::string name = tensor_file(/*frozen=*/true, world_.rank());
  frozen_ = {checkpoint.path() / name, checksum_line(read_checksums(checkpoint.path())[name], name),
             share.frozen_ids};
}

nn::Path CheckpointFolder::path_of(int64_t step) const { return path_ / name_of(step); }

std::vector<int64_t> CheckpointFolder::steps() const { return steps_in(path_); }

void CheckpointFolder::clear() const {
  on_first_rank(world_, "removing checkpoints", [&] {
    for (const int64_t step : steps_in(path_)) nn::remove_folder(path_ / name_of(step), is_checkpoint_file);
  });
}

}  // namespace weft::distributed
