// How often each expert is chosen in one training step, and the selection biases that follow from that.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/distributed/communicator.h"
#include "weft/nn/backbone.h"

namespace weft::train {

/// Throws a ValueError unless the rate is 0 or the model has selection biases.
void check_bias_rate(float rate, nn::Backbone& model);

class ExpertLoads {
 public:
  ExpertLoads(nn::Backbone& model, Device device);

  /// Has the routers count a micro-batch whose rows have these boundaries.
  [[nodiscard]] nn::RouterStatistics statistics(const Tensor& rows) const {
    return {.rows = rows, .loads = loads_};
  }
  /// Call it after the last micro-batch, with the ranks that hold different rows.
  void sum_over(const distributed::Communicator& ranks) const;
  /// Nothing moves if the step's update is skipped: see `ops::GradientClip`.
  void move_selection_biases(float rate, const Tensor& skip) const;
  /// For each router. Waits for the device.
  [[nodiscard]] std::vector<std::vector<int64_t>> report() const;
  /// i64 [routers,experts], or absent if there are none.
  [[nodiscard]] const Tensor& counts() const { return loads_; }

 private:
  std::vector<nn::RouterInfo> routers_;
  Tensor loads_;
};

}  // namespace weft::train
