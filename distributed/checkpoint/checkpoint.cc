// Checking and restoring one checkpoint.
#include "weft/distributed/checkpoint.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/distributed/checkpoint/checksums.h"
#include "weft/distributed/checkpoint/piece_reader.h"
#include "weft/distributed/together.h"

namespace weft::distributed {
namespace {

void verify(const nn::Path& folder, const std::string& name) {
  if (const std::string listed = read_checksums(folder)[name]; checksum(folder / name) != listed) {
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
    verify(folder, kManifestFile);
    manifest = Manifest::parse(json);
    const bool has_frozen = std::ranges::any_of(manifest.parameters, &SavedParameter::frozen);
    for (int rank = world.rank(); rank < manifest.mesh.ranks(); rank += world.size()) {
      verify(folder, tensor_file(/*frozen=*/false, rank));
      if (has_frozen) verify(folder, tensor_file(/*frozen=*/true, rank));
    }
  });
  return manifest;
}

SavedParameter value_alone(SavedParameter saved) {
  saved.buffers.resize(1);
  saved.steps.reset();
  return saved;
}

}  // namespace

struct Checkpoint::Contents {
  [[nodiscard]] const SavedParameter& find(const std::string& name) const {
    const auto found = std::ranges::find(manifest.parameters, name, &SavedParameter::name);
    if (found == manifest.parameters.end()) throw FileError(path.string() + " has no parameter " + name);
    return *found;
  }

  void check_fits(const ShardedModel& model) const {
    for (const auto& [name, parameter, piece] : model.shards()) {
      const SavedParameter& saved = find(name);
      if (saved.shape == piece.whole_shape() && saved.dtype == parameter.value().dtype()) continue;
      throw FileError(absl::StrCat(path.string(), ": ", name, " is ", weft::to_string(saved.dtype), " ",
                                   weft::to_string(saved.shape), ", but the model's is ",
                                   weft::to_string(parameter.value().dtype()), " ",
                                   weft::to_string(piece.whole_shape())));
    }
    for (const SavedParameter& saved : manifest.parameters) {
      if (std::ranges::count(model.shards(), saved.name, &Shard::name) == 0) {
        throw FileError(path.string() + " has a parameter " + saved.name + ", which the model lacks");
      }
    }
  }

  /// Gives the states that it is asked for, by the ids of the model's parameters.
  [[nodiscard]] optim::States load(const ShardedModel& model, bool with_states) const {
    PieceReader reader(path, manifest.mesh);
    optim::States states;
    for (const auto& [name, parameter, piece] : model.shards()) {
      const SavedParameter& saved = find(name);
      Buffers buffers = reader.read(with_states && parameter.trainable() ? saved : value_alone(saved), piece);
      const Tensor value = std::exchange(buffers.value, {});
      parameter.value().upload({static_cast<const std::byte*>(value.data()), value.bytes()});
      for (const std::string& buffer : buffers.present()) {
        buffers[buffer] = buffers[buffer].to(parameter.value().device());
      }
      if (buffers.state.master.defined() || buffers.state.moments) states[parameter.id()] = buffers.state;
    }
    return states;
  }

  nn::Path path;
  Manifest manifest;
};

Checkpoint::Checkpoint(const nn::Path& path, const Communicator& world)
    : contents_(std::make_shared<const Contents>(Contents{path, read_manifest(path, world)})) {}

const nn::Path& Checkpoint::path() const { return contents_->path; }
int64_t Checkpoint::step() const { return contents_->manifest.step; }
const CheckpointNotes& Checkpoint::notes() const { return contents_->manifest.notes; }
const MeshShape& Checkpoint::mesh() const { return contents_->manifest.mesh; }

void Checkpoint::restore(const ShardedModel& model) const {
  contents_->check_fits(model);
  static_cast<void>(contents_->load(model, /*with_states=*/false));
}

void Checkpoint::restore(const ShardedModel& model, optim::Optimizer& optimizer) const {
  contents_->check_fits(model);
  // The device may not have room for both the old states and the new.
  optimizer.set_states({});
  optimizer.set_states(contents_->load(model, /*with_states=*/true));
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  for (const SavedParameter& saved : contents_->manifest.parameters) names.push_back(saved.name);
  return names;
}

Tensor Checkpoint::whole(const std::string& name, Device device) const {
  const SavedParameter& saved = contents_->find(name);
  return PieceReader(path(), mesh()).read(value_alone(saved), Piece(saved.shape)).value.to(device);
}

}  // namespace weft::distributed
