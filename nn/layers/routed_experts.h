#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "weft/nn/adapt/adapter.h"
#include "weft/nn/adapt/packed_parameters.h"
#include "weft/nn/routing.h"
#include "weft/ops/moe/dispatch_plan.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::nn {

/// E SwiGLU experts of inner width I, on tokens of width H.
class RoutedExperts : public Module {
 public:
  /// Runs the experts that this module holds, on tokens whose choices `plan` has sorted.
  using Local =
      std::function<Variable(const Variable& x, const ops::DispatchPlan& plan, const Variable& weights)>;

  RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const Placement& placement);
  void members(const Visitor& visit) override;

  /// Replaces `gate_up` and `down` by packed parameters that have no memory yet.
  void quantize(const Quantization& quantization);
  /// NF4's blocks run on through both, as in the fused tensor. AWQ's checkpoints hold them apart.
  static bool packs_gate_and_up_together(ops::Scheme scheme) { return scheme == ops::Scheme::nf4; }

  /// For each token, the weighted sum of its experts' outputs.
  [[nodiscard]] Variable forward(const Variable& x, const Routed& routed) const;

  Parameter gate_up;  ///< [E,2I,H]: each expert's gate rows, then its up rows.
  Parameter down;     ///< [E,H,I]
  float swiglu_limit = ops::kNoSwigluLimit;
  std::vector<Adapter> gate_up_adapters;
  std::vector<Adapter> down_adapters;
  /// If only some of the experts are here, takes the tokens to theirs and brings the sums back.
  std::function<Variable(const Variable& x, const Routed& routed, const Local& local)> exchange;

 private:
  struct Packed {
    /// Without `up`, it has the up rows too.
    PackedParameters gate;
    std::optional<PackedParameters> up;
    PackedParameters down;
  };

  [[nodiscard]] Variable compute(const Variable& x, const ops::DispatchPlan& plan,
                                 const Variable& weights) const;

  int64_t count_;
  std::optional<Packed> packed_;
};

}  // namespace weft::nn
