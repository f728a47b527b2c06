#pragma once

#include <cstdint>
#include <functional>

#include "weft/nn/module.h"
#include "weft/nn/placement.h"
#include "weft/nn/routing.h"
#include "weft/ops/moe/dispatch_plan.h"

namespace weft::nn {

/// E SwiGLU experts of inner width I, on tokens of width H.
struct RoutedExperts : Module {
  /// Runs the experts that this module holds, on tokens whose choices `plan` has sorted.
  using Local =
      std::function<Variable(const Variable& x, const ops::DispatchPlan& plan, const Variable& weights)>;

  RoutedExperts(int64_t experts, int64_t hidden, int64_t width, const Placement& placement);
  void members(const Visitor& visit) override;

  /// For each token, the weighted sum of its experts' outputs.
  [[nodiscard]] Variable forward(const Variable& x, const Routed& routed) const;

  Parameter gate_up;  ///< [E,2I,H]: each expert's gate rows, then its up rows.
  Parameter down;     ///< [E,H,I]
  /// If only some of the experts are here, takes the tokens to theirs and brings the sums back.
  std::function<Variable(const Variable& x, const Routed& routed, const Local& local)> exchange;
};

}  // namespace weft::nn
