#pragma once

#include <string>
#include <vector>

#include "weft/distributed/communicator.h"
#include "weft/train/objective.h"

namespace weft::train {

/// Adds up an objective's metrics on the device, over micro-batches and then over ranks.
class MetricSums {
 public:
  /// Throws a ValueError if the names are not those of the first call.
  void add(const std::vector<MetricTerms>& metrics, Device device);
  /// Every rank calls this once, after its last `add`.
  void sum_over(const distributed::Communicator& ranks) const;
  /// Each sum over `count`. Waits for the device.
  [[nodiscard]] std::vector<NamedValue> means(double count) const;

 private:
  std::vector<std::string> names_;
  /// f32, with a row for each name. Only the first column is used, so that all are aligned alike.
  Tensor sums_;
};

}  // namespace weft::train
