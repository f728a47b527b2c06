// Projections with LoRA adapters, whose updates are computed inside the projection's GEMMs.
#pragma once

#include <vector>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/matmul/lora.h"

namespace weft::nn {

/// The adapters of one projection, with their parameters' gradients.
class Loras {
 public:
  void add(const ops::Lora& adapter, const Gradient& da, const Gradient& db);

  [[nodiscard]] const std::vector<ops::Lora>& values() const { return values_; }
  [[nodiscard]] bool wanted() const;
  /// One for each adapter, or none if no gradient is wanted.
  [[nodiscard]] std::vector<ops::LoraDestinations> destinations() const;

 private:
  std::vector<ops::Lora> values_;
  /// Each adapter's A, then its B.
  std::vector<Gradient> gradients_;
};

/// x · weightᵀ, with the adapters' updates. It follows the thread's `Gemms`.
Variable adapted_linear(const Variable& x, const Variable& weight, const Loras& adapters);

}  // namespace weft::nn
