#include "weft/nn/layers/rope.h"

#include <algorithm>

#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {

Tensor RopeConfig::table(int64_t positions, Device device) const {
  const Tensor plain = ops::rope_table(frequencies, positions, device);
  return magnitude == 1 ? plain : ops::scale(plain, magnitude);
}

Tensor RopeTables::covering(const RopeConfig& rope, int64_t positions, Device device) {
  if (rope.frequencies.empty()) return {};
  Tensor& kept = tables_[rope];
  if (!kept.defined() || kept.size(0) < positions || kept.device() != device)
    kept = rope.table(next_power_of_two(std::max<int64_t>(positions, 16)), device);
  return kept;
}

}  // namespace weft::nn
