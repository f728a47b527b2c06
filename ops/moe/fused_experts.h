// The fused SwiGLU expert layer, which models use. No dispatched copy of the tokens is made, and only the
// pre-activations are kept for backward. The arrangement is SonicMoE's.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"
#include "weft/ops/moe/dispatch_plan.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::ops {

struct ExpertWeights {
  Tensor gate_up;  ///< [E,2I,H]: each expert's gate rows, then its up rows.
  Tensor down;     ///< [E,H,I]
  float swiglu_limit = kNoSwigluLimit;
};

struct FusedExpertsResult {
  Tensor out;             ///< [T,H]
  Tensor preactivations;  ///< [R,2I], for backward.
};

/// out[t] = Σ_j routing[t,j] · down[e]·swiglu(gate[e]·x[t], up[e]·x[t]), where e is choice j of token t.
/// x is [T,H] and `routing` is f32 [T,k].
FusedExpertsResult fused_experts(const Tensor& x, const ExpertWeights& weights, const DispatchPlan& plan,
                                 const Tensor& routing);

struct FusedExpertsGradients {
  Tensor x;        ///< [T,H]
  Tensor routing;  ///< f32 [T,k]
};

FusedExpertsGradients fused_experts_backward(const Tensor& dout, const Tensor& x,
                                             const ExpertWeights& weights, const DispatchPlan& plan,
                                             const Tensor& routing, const Tensor& preactivations,
                                             const Destination& dgate_up, const Destination& ddown);

}  // namespace weft::ops
