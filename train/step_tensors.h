#pragma once

#include <cstdint>
#include <vector>

#include "weft/ops/elementwise/arithmetic.h"
#include "weft/train/auxiliary_losses.h"
#include "weft/train/expert_loads.h"
#include "weft/train/metric_sums.h"

namespace weft::train {

/// What a step's passes read of its batch, and what they add to, on the device.
struct StepTensors {
  /// These lie in one tensor, so that one copy reads them back. The elements are 16 bytes apart, so that they
  /// are aligned alike and share a kernel.
  enum Total : uint8_t { kLossSum = 0, kGradientNorm = 4, kTotalsSize = 8 };

  void add(Total total, const Tensor& term) const {
    ops::add_into(term, {totals.select(0, total), /*accumulate=*/true});
  }

  Tensor totals;
  int64_t targets;
  /// What the objective's sums are divided by, and 1 over that.
  int64_t count;
  Tensor scale;
  std::vector<AuxiliaryLoss> auxiliary;
  ExpertLoads loads;
  MetricSums metrics;
  std::vector<MicroBatch> micro_batches;
  /// For each of those, the most tokens that any rank has.
  std::vector<int64_t> most_tokens;
};

}  // namespace weft::train
