// What one training step asks of a model's routers: their losses, their loads, and new selection biases.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/distributed/communicator.h"
#include "weft/nn/backbone.h"
#include "weft/train/trainer.h"

namespace weft::train {

/// Throws a ValueError if the options ask for something that the model lacks.
void check_options(const RouterOptions& options, nn::Backbone& model);

class RouterStep {
 public:
  /// `tokens` are those of the whole step, on all ranks. So micro-batches and meshes change no result.
  RouterStep(nn::Backbone& model, const RouterOptions& options, int64_t tokens);

  /// For a micro-batch whose rows have these boundaries.
  [[nodiscard]] nn::RouterStatistics statistics(const Tensor& rows) const;
  /// Call it after the last micro-batch, with the ranks that hold different rows.
  void sum_over(const distributed::Communicator& ranks) const;
  /// Nothing moves if the step's update is skipped: see `ops::GradientClip`.
  void move_selection_biases(const Tensor& skip) const;
  /// Waits for the device.
  [[nodiscard]] RouterReport report() const;

 private:
  std::vector<nn::RouterInfo> routers_;
  float bias_rate_;
  /// The tokens times the routers, and at least 1.
  double routed_;
  nn::RouterStatistics statistics_;
};

}  // namespace weft::train
