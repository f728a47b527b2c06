#pragma once

#include <vector>

#include "weft/nn/adapt/adapter.h"
#include "weft/nn/layers/parallel_hooks.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/nn/module.h"

namespace weft::nn {

struct Linear : Module {
  Linear(const Projection& projection, const ParameterFactory& factory, bool has_bias = false);
  void members(const Visitor& visit) override;
  void apply_adaptation(const Adaptation& adaptation) override {
    adapters = adapters_for(weight, adaptation);
  }

  /// x · weightᵀ + bias. A row-parallel layer passes its all-reduce, which comes before the bias.
  [[nodiscard]] Variable forward(const Variable& x, const Region::Hook& reduce = std::identity()) const;

  Parameter weight;  ///< [outputs,inputs]
  Parameter bias;    ///< [outputs], or absent.
  /// Their updates are part of the matmul.
  std::vector<Adapter> adapters;
};

}  // namespace weft::nn
