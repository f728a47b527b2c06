// The expert layer in full, and the steps around it that expert parallelism needs. Between `dispatch` and
// `combine`, activations are the R rows of a DispatchPlan.
#pragma once

#include <vector>

#include "weft/nn/autograd/variable.h"
#include "weft/nn/functions/lora.h"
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

Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const ExpertProjection& gate_up, const ExpertProjection& down,
                 const ops::Activation& activation);

}  // namespace weft::nn
