// Checking and restoring one checkpoint.
#include "weft/distributed/checkpoint.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <utility>

#include "weft/distributed/checkpoint/checksums.h"
#include "weft/distributed/checkpoint/piece_reader.h"
#include "weft/distributed/collectives/together.h"

namespace weft::distributed {
namespace {

void verify(const nn::Path& folder, const std::map<std::string, std::string>& listed,
            const std::string& name) {
  if (!listed.contains(name))
    throw FileError((folder / kChecksumsFile).string() + " has no line for " + name);
  if (checksum(folder / name) != listed.at(name)) {
    throw FileError((folder / name).string() + " is damaged: it does not match its line of " +
                    kChecksumsFile);
  }
}

Manifest read_manifest(const nn::Path& folder, const Communicator& world) {
  nn::Json json;
  int64_t version = 0;
  together<DamagedCheckpointError>(world, "opening a checkpoint", [&] {
    json = nn::Json::read(folder / kManifestFile);
    version = json["version"].integer(1);
  });
  // A later version may keep its checksums in another way, and must not be taken for damage.
  if (version > Manifest::kVersion) json["version"].refuse("which needs a later Weft");

  Manifest manifest;
  together<DamagedCheckpointError>(world, "checking a checkpoint", [&] {
    const std::map<std::string, std::string> listed = read_checksums(folder);
    verify(folder, listed, kManifestFile);
    manifest = Manifest::parse(json);
    const bool has_frozen = std::ranges::any_of(manifest.parameters, &SavedParameter::frozen);
    const bool has_others = !std::ranges::all_of(manifest.parameters, &SavedParameter::frozen);
    for (int rank = world.rank(); rank < manifest.mesh.ranks(); rank += world.size()) {
      if (has_others) verify(folder, listed, tensor_file(/*frozen=*/false, rank));
      if (has_frozen) verify(folder, listed, tensor_file(/*frozen=*/true, rank));
    }
  });
  return manifest;
}

optim::State read_state(PieceReader& reader, const SavedParameter& saved, const Shard& shard) {
  Buffers buffers;
  if (saved.steps) buffers.state.moments = optim::Moments{.steps = *saved.steps};
  for (const std::string& buffer : std::span(saved.buffers).subspan(1))
    buffers[buffer] = reader.find(saved, buffer, shard.piece).load(shard.parameter.value().device());
  return buffers.state;
}

}  // namespace

struct Checkpoint::Contents {
  Contents(nn::Path folder, Manifest read) : path(std::move(folder)), manifest(std::move(read)) {
    for (const SavedParameter& saved : manifest.parameters) by_name[saved.name] = &saved;
  }

  [[nodiscard]] const SavedParameter& find(const std::string& name) const {
    const auto found = by_name.find(name);
    if (found == by_name.end()) throw FileError(path.string() + " has no parameter " + name);
    return *found->second;
  }

  void check_fits(const ShardedModel& model) const {
    std::set<std::string> wanted;
    for (const auto& [name, parameter, piece] : model.shards()) {
      wanted.insert(name);
      const SavedParameter& saved = find(name);
      if (saved.shape == piece.whole_shape() && saved.dtype == parameter.value().dtype()) continue;
      throw FileError(absl::StrCat(path.string(), ": ", name, " is ", weft::to_string(saved.dtype), " ",
                                   weft::to_string(saved.shape), ", but the model's is ",
                                   weft::to_string(parameter.value().dtype()), " ",
                                   weft::to_string(piece.whole_shape())));
    }
    for (const SavedParameter& saved : manifest.parameters) {
      if (!wanted.contains(saved.name)) {
        throw FileError(path.string() + " has a parameter " + saved.name + ", which the model lacks");
      }
    }
  }

  /// Gives the reader, whose files are open.
  PieceReader restore_values(const ShardedModel& model) const {
    check_fits(model);
    PieceReader reader(path, manifest.mesh);
    for (const auto& [name, parameter, piece] : model.shards())
      reader.find(find(name), Buffers::kValue, piece).copy_to(parameter.value());
    return reader;
  }

  nn::Path path;
  Manifest manifest;
  std::map<std::string, const SavedParameter*> by_name;
  /// `whole` is called for one parameter after another, so it keeps its files open. `restore` does not, since
  /// a mapped file holds its room on disk after the checkpoint has been removed.
  mutable PieceReader reader_of_wholes{path, manifest.mesh};
  mutable std::mutex reading_wholes;
};

Checkpoint::Checkpoint(const nn::Path& path, const Communicator& world)
    : contents_(std::make_shared<const Contents>(path, read_manifest(path, world))) {}

const nn::Path& Checkpoint::path() const { return contents_->path; }
int64_t Checkpoint::step() const { return contents_->manifest.step; }
const CheckpointNotes& Checkpoint::notes() const { return contents_->manifest.notes; }
const MeshShape& Checkpoint::mesh() const { return contents_->manifest.mesh; }

void Checkpoint::restore(const ShardedModel& model) const { contents_->restore_values(model); }

void Checkpoint::restore(const ShardedModel& model, optim::Optimizer& optimizer) const {
  PieceReader reader = contents_->restore_values(model);
  // The device may not have room for both the old states and the new.
  optimizer.set_states({});
  optim::States states;
  for (const Shard& shard : model.shards()) {
    if (!shard.parameter.trainable()) continue;
    const optim::State state = read_state(reader, contents_->find(shard.name), shard);
    if (state.master.defined() || state.moments) states[shard.parameter.id()] = state;
  }
  optimizer.set_states(std::move(states));
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  for (const SavedParameter& saved : contents_->manifest.parameters) names.push_back(saved.name);
  return names;
}

Tensor Checkpoint::whole(const std::string& name, Device device) const {
  const SavedParameter& saved = contents_->find(name);
  const std::scoped_lock lock(contents_->reading_wholes);
  return contents_->reader_of_wholes.find(saved, Buffers::kValue, Piece(saved.shape)).load(device);
}

}  // namespace weft::distributed
