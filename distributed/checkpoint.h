// A model's weights and its optimizer's state on disk, in a form that any mesh can resume:
//
//     CheckpointFolder checkpoints("run/checkpoints", mesh.world());
//     int64_t step = 0;
//     if (const std::optional<Checkpoint> newest = checkpoints.newest()) {
//       newest->restore(model, optimizer);
//       step = newest->step();
//     }
//     ...
//     checkpoints.save(step, model, optimizer);
//
// Every rank makes the same calls, and sees the same folder.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/sharded_model.h"
#include "weft/dsl/error.h"
#include "weft/nn/io/path.h"
#include "weft/optim/optimizer.h"

namespace weft::distributed {

/// Whatever else a run needs in order to go on, such as its seed. The text is UTF-8.
using CheckpointNotes = std::map<std::string, std::string>;

/// A checkpoint lacks a file, or one of its files is not what was written.
class DamagedCheckpointError : public FileError {
 public:
  using FileError::FileError;
};

/// A checkpoint that is open for reading.
class Checkpoint {
 public:
  /// Checks every file against its checksum. The ranks share that work, and all throw if one finds damage.
  explicit Checkpoint(const nn::Path& path, const Communicator& world = {});

  [[nodiscard]] const nn::Path& path() const;
  [[nodiscard]] int64_t step() const;
  [[nodiscard]] const CheckpointNotes& notes() const;
  /// The mesh that wrote the checkpoint.
  [[nodiscard]] const MeshShape& mesh() const;

  /// Overwrites each of the model's shards, of which each rank reads only its own. If the parameters'
  /// names, whole shapes or dtypes differ from those saved, a FileError says which, and nothing changes.
  void restore(const ShardedModel& model) const;
  /// Also replaces the optimizer's states.
  void restore(const ShardedModel& model, optim::Optimizer& optimizer) const;

  /// The parameters' names. A tied parameter comes once, under its first name.
  [[nodiscard]] std::vector<std::string> names() const;
  /// One parameter's full, unsharded value.
  [[nodiscard]] Tensor whole(const std::string& name, Device device) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

/// A run's checkpoints, each in a folder named after its step.
class CheckpointFolder {
 public:
  /// `keep` is at least 1. Nothing is created before the first `save`.
  explicit CheckpointFolder(nn::Path path, Communicator world = {}, int64_t keep = 2);

  /// The ranks write their shards side by side, and the checkpoint then appears atomically. Only after that
  /// are earlier ones beyond `keep` removed. If any rank fails to write, all throw its FileError, and the
  /// checkpoints stay as they were.
  ///
  /// Frozen parameters other than buffers are taken never to change. They are written once, and later
  /// checkpoints link to that file.
  nn::Path save(int64_t step, const ShardedModel& model, const optim::Optimizer& optimizer,
                const CheckpointNotes& notes = {});

  /// The undamaged checkpoint of the highest step, or none if there is no checkpoint. `passed_over` gets what
  /// is wrong with later ones. If all are damaged, that is a DamagedCheckpointError.
  [[nodiscard]] std::optional<Checkpoint> newest(std::vector<std::string>* passed_over = nullptr) const;

  /// Says that `model` has just been restored from `checkpoint`. On the mesh that wrote that, the next save
  /// then links to its frozen parameters, and does not write them again.
  void continue_from(const Checkpoint& checkpoint, const ShardedModel& model);

  /// Spares the checkpoint of this step when old ones are removed, in place of any that was pinned before.
  void pin(int64_t step) { pinned_ = step; }

  /// Where the checkpoint of a step is, or would be.
  [[nodiscard]] nn::Path path_of(int64_t step) const;
  /// The steps of the checkpoints that this rank sees, damaged or not, the highest first.
  [[nodiscard]] std::vector<int64_t> steps() const;

  /// Removes every checkpoint, and nothing else.
  void clear() const;

 private:
  nn::Path path_;
  Communicator world_;
  int64_t keep_;
  std::optional<int64_t> pinned_;
  /// This rank's last file of frozen parameters, and which they were.
  struct {
    nn::Path path;
    std::string checksum_line;
    std::vector<nn::ParameterId> ids;
  } frozen_;
};

}  // namespace weft::distributed
