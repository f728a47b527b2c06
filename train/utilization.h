// Model FLOPs utilization (MFU): the arithmetic that a step needs, over what the devices could do in its
// time. As in the PaLM paper, recomputation is not counted as needed.
#pragma once

#include <optional>

#include "weft/jit/runtime/device.h"
#include "weft/nn/models/config.h"
#include "weft/train/data/batch.h"

namespace weft::train {

/// The floating-point operations of a model's forward and backward passes.
class StepFlops {
 public:
  explicit StepFlops(const nn::ModelConfig& config);

  [[nodiscard]] double of(const Batch& batch) const;

 private:
  double for_a_token_;
  /// For a query and a key of one document, in all layers and heads.
  double for_a_pair_;
};

/// Dense bf16 operations a second, as the user gives them or else the maker states them. None for a device
/// that is not known.
std::optional<double> peak_flops(const DeviceInfo& device, std::optional<double> given_teraflops = {});

}  // namespace weft::train
