#pragma once

#include <cstdint>
#include <vector>

#include "weft/nn/adapt/adapter.h"
#include "weft/nn/module.h"
#include "weft/nn/placement.h"

namespace weft::nn {

struct Linear : Module {
  Linear(int64_t inputs, int64_t outputs, const Placement& placement, bool has_bias = false);
  void members(const Visitor& visit) override;

  /// x · weightᵀ + bias
  [[nodiscard]] Variable forward(const Variable& x) const { return biased(product(x)); }
  /// Its two steps. Where the inputs are cut into parts, the products are summed between them.
  [[nodiscard]] Variable product(const Variable& x) const;
  [[nodiscard]] Variable biased(const Variable& y) const;

  Parameter weight;  ///< [outputs,inputs]
  Parameter bias;    ///< [outputs], or absent.
  /// Their updates are part of the product.
  std::vector<Adapter> adapters;
};

}  // namespace weft::nn
