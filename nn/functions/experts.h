// The expert layer in full, and the steps around it that expert parallelism needs. Between `dispatch` and
// `combine`, activations are the R rows of a DispatchPlan.
#pragma once

#include <memory>
#include <vector>

#include "weft/nn/autograd/variable.h"
#include "weft/nn/functions/lora.h"
#include "weft/nn/routing.h"
#include "weft/ops/moe/expert_pipeline.h"

namespace weft::nn {

Variable dispatch(const Variable& x, const ops::DispatchPlan& plan);
Variable combine(const Variable& rows, const ops::DispatchPlan& plan, const Variable& routing);

/// An ops::ExpertProjection with its gradients.
struct ExpertProjection {
  std::vector<ops::ExpertMatrix> weights;
  /// Wanted only if the weights are one float tensor.
  Gradient dweights;
  Loras adapters;
};

/// What a bias [E,H] of the down projections adds to the layer's output: each token's weighted sum of rows.
Variable routed_bias(const Routed& routed, const Variable& bias);
/// Multiplies each routing weight by its expert's one of `scales` [E].
Routed scale_experts(const Routed& routed, const Variable& scales);

/// For `deferred`, see `ops::ExpertsDestinations`.
Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const ExpertProjection& gate_up, const ExpertProjection& down,
                 const ops::Activation& activation, const Variable& gate_up_bias = {},
                 const std::shared_ptr<ops::DeferredWork>& deferred = {});

}  // namespace weft::nn
