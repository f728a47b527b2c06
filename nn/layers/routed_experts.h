#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/nn/adapt/adapter.h"
#include "weft/nn/adapt/packed_parameters.h"
#include "weft/nn/functions/experts.h"
#include "weft/nn/layers/parallel_hooks.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/ops/moe/activation.h"
#include "weft/ops/moe/dispatch_plan.h"

namespace weft::nn {

/// E gated experts of inner width I, on tokens of width H.
class RoutedExperts : public Module {
 public:
  RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  /// Quantization replaces `gate_up` and `down` by packed parameters that have no memory yet.
  void apply_adaptation(const Adaptation& adaptation) override;
  void set_parallel_hooks(const ParallelHooks& hooks) override { exchange_ = hooks.exchange; }

  /// For each token, the weighted sum of its experts' outputs.
  [[nodiscard]] Variable forward(const Variable& x, const Routed& routed) const;

  Parameter gate_up;       ///< [E,2I,H]: each expert's gate rows, then its up rows.
  Parameter down;          ///< [E,H,I]
  Parameter gate_up_bias;  ///< [E,2I], or absent.
  /// Of the gate and up.
  ops::Activation activation = ops::Swiglu();
  std::vector<Adapter> gate_up_adapters;
  std::vector<Adapter> down_adapters;

 private:
  struct Packed {
    /// Without `up`, it has the up rows too.
    PackedParameters gate;
    std::optional<PackedParameters> up;
    PackedParameters down;
  };

  /// Those of gate_up and down for one pass, on a rank that holds `count` experts.
  [[nodiscard]] std::array<ExpertProjection, 2> projections(int64_t count, int64_t hidden) const;

  int64_t count_;
  ExpertExchange exchange_;
  std::optional<Packed> packed_;
};

}  // namespace weft::nn
