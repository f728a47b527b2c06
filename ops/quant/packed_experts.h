// The SwiGLU expert layer on frozen, packed weights. It gives the gradients of its inputs alone.
#pragma once

#include <optional>

#include "weft/ops/moe/dispatch_plan.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/quant/packed_matmul.h"

namespace weft::ops {

struct PackedProjection {
  PackedWeights weights;
  Decoding decoding;
};

/// Each projection has a scheme and a path of its own.
struct PackedExperts {
  /// [E,I,H]. Without `up` it is [E,2I,H]: each expert's gate rows, then its up rows.
  PackedProjection gate;
  std::optional<PackedProjection> up;  ///< [E,I,H]
  PackedProjection down;               ///< [E,H,I]
  float swiglu_limit = kNoSwigluLimit;
};

/// What backward needs of forward.
struct PackedExpertsCache {
  DispatchPlan plan;
  Tensor routing;
  Tensor gate;  ///< [R,I]: the pre-activations.
  Tensor up;
};

struct PackedExpertsResult {
  Tensor out;  ///< [T,H]
  PackedExpertsCache cache;
};

/// As `fused_experts`: x is [T,H] and `routing` is f32 [T,k].
PackedExpertsResult packed_experts(const Tensor& x, const PackedExperts& experts, const DispatchPlan& plan,
                                   const Tensor& routing);

FusedExpertsGradients packed_experts_backward(const Tensor& dout, const PackedExperts& experts,
                                              const PackedExpertsCache& cache);

}  // namespace weft::ops
