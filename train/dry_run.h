// What training would need of one rank. The real trainer takes steps on a meta device, so any
// model, optimizer and mesh is covered, and nothing is computed or allocated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "weft/nn/models/language_model.h"
#include "weft/train/trainer.h"

namespace weft::train {

struct Workload {
  /// The device need not be present.
  DeviceInfo device;
  DType dtype = f32;
  distributed::MeshShape mesh;
  TrainerOptions trainer;
  /// If given, makes the trainer's rule, for one that names parameters.
  std::function<optim::Rule(const distributed::ShardedBackbone&)> make_rule;
  /// The rows of a step on all ranks together, each full of tokens.
  int64_t batch = 1;
  int64_t seq = 1;
  /// If given, it sees the model before that is sharded, and may freeze parts of it.
  std::function<void(nn::LanguageModel&)> prepare;
  /// Whether a reference model keeps the first values of what is trained, as under DPO.
  bool has_reference = false;
};

/// In bytes. Experts count as evenly loaded.
struct Footprint {
  size_t weights = 0;
  size_t gradients = 0;
  size_t optimizer = 0;
  /// The most in live tensors at one time, with activations and gathered weights.
  size_t peak = 0;
  /// In one step.
  distributed::Traffic traffic;
};

/// What tensors may take of a device's `memory`. The rest is for the allocator's slack and uneven experts,
/// and on a host for the system.
double usable_memory(DeviceKind kind, size_t memory);

class DryRun {
 public:
  /// A mesh that cannot fit the model is a ValueError.
  DryRun(const nn::ModelConfig& config, Workload workload);

  /// Of the whole model.
  [[nodiscard]] int64_t trained_parameters() const;
  /// The most rows that a step gives one rank.
  [[nodiscard]] int64_t rows_of_a_rank() const;
  [[nodiscard]] Footprint measure(int64_t micro_batch, bool reshard = true) const {
    return measure_rows_of(workload_.seq, micro_batch, reshard);
  }
  /// The weights, their gradients and the optimizer's state.
  [[nodiscard]] size_t state_bytes() const;
  /// Such that a step takes as few micro-batches as fit the usable part of `memory`, of about equal
  /// size. It is at least 1.
  [[nodiscard]] int64_t largest_micro_batch(size_t memory) const;
  /// What a run takes: the rows `asked` for, as far as a rank has them, or else the largest.
  [[nodiscard]] int64_t micro_batch(std::optional<int64_t> asked, size_t memory) const;
  /// Whether the usable part of `memory` lacks the room to keep all gathered weights through a step.
  [[nodiscard]] bool must_reshard(int64_t micro_batch, size_t memory) const;

 private:
  [[nodiscard]] Footprint measure_rows_of(int64_t seq, int64_t micro_batch, bool reshard) const;

  Workload workload_;
  Device device_;
  /// What else lives on that device.
  size_t others_;
  std::unique_ptr<nn::LanguageModel> model_;
  distributed::ShardedBackbone sharded_;
};

}  // namespace weft::train
