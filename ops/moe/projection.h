// One matrix for each expert, applied to that expert's rows.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/moe/expert_rows.h"

namespace weft::ops {

/// y[r] = weights[expert of r] · x[r], for rows [R,K] and `weights` [E,N,K] of one dtype.
ExpertRows expert_projection(const ExpertRows& x, const Tensor& weights,
                             GroupedStrategy strategy = GroupedStrategy::automatic);

struct ProjectionGradients {
  Tensor input;    ///< [R,K]
  Tensor weights;  ///< f32 [E,N,K], zero for an expert with no rows.
};
/// A gradient that is not wanted is absent from the result.
struct ProjectionWanted {
  bool input = true;
  bool weights = true;
};
ProjectionGradients expert_projection_backward(const Tensor& dy, const ExpertRows& x, const Tensor& weights,
                                               ProjectionWanted wanted = {},
                                               GroupedStrategy strategy = GroupedStrategy::automatic);

}  // namespace weft::ops
