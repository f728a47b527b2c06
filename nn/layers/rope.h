#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::nn {

/// A rotary position embedding, with its scaling applied.
struct RopeConfig {
  /// One for each pair of rotated channels.
  std::vector<float> frequencies;
  /// Multiplies the cosines and sines. Only YaRN has one.
  float magnitude = 1;

  /// As `ops::rope_table`.
  [[nodiscard]] Tensor table(int64_t positions, Device device) const;
  auto operator<=>(const RopeConfig&) const = default;
};

/// A model's tables. Layers with equal configs share one.
class RopeTables {
 public:
  /// A table of at least `positions`, or an absent one if `rope` has no frequencies.
  Tensor covering(const RopeConfig& rope, int64_t positions, Device device);

 private:
  std::map<RopeConfig, Tensor> tables_;
};

}  // namespace weft::nn
