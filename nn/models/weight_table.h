#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/nn/models/weights.h"

namespace weft::nn {

/// Weights by name, for a source to hold.
class WeightTable {
 public:
  explicit WeightTable(std::vector<Weight> weights);

  /// Throws if there is none of that name, or if it ends before `out` at `offset` does.
  [[nodiscard]] const Weight& covering(const std::string& name, const Tensor& out, int64_t offset) const;

 private:
  std::vector<Weight> sorted_;
};

}  // namespace weft::nn
