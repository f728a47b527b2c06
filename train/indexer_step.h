// What one training step asks of a model's indexers: their loss beside the cross entropy, and their warm-up.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/distributed/losses.h"
#include "weft/train/trainer.h"

namespace weft::train {

/// Throws a ValueError if the options ask for something that the model lacks.
void check_options(const IndexerOptions& options, const nn::Backbone& model);

/// Documents count by their share of the whole step's tokens, so micro-batches and meshes change no result.
class IndexerStep {
 public:
  IndexerStep(const distributed::ShardedBackbone& model, const IndexerOptions& options, int64_t steps_done,
              const Batch& batch);

  /// As `forward_packed_causal` with labels that are already shifted. The indexers' loss joins the gradients,
  /// and not the result.
  [[nodiscard]] distributed::Loss forward(const distributed::ShardedBackbone& model, const MicroBatch& micro,
                                          const distributed::CausalOptions& causal) const;
  /// Call it after the last micro-batch, with the ranks that hold different rows.
  void sum_over(const distributed::Communicator& ranks) const;
  /// Not weighted, and absent if the weight is 0. Waits for the device.
  [[nodiscard]] std::optional<double> report() const;

 private:
  void add_loss(const nn::Variable& losses, const ops::PackedLayout& layout) const;

  float weight_;
  bool warms_up_;
  int64_t tokens_;
  int64_t targets_;
  /// f32 [1,1], or absent.
  Tensor total_;
};

}  // namespace weft::train
