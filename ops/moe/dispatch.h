// Dispatch and combine (permute and unpermute), which move between T tokens and the R = T·k rows of a
// DispatchPlan. Sums are taken in f32, in the order of a token's choices, and rounded once.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/dispatch_plan.h"

namespace weft::ops {

/// Copies each token of a float x [T,H] once for each choice, into rows [R,H].
Tensor dispatch(const Tensor& x, const DispatchPlan& plan);
/// Sums each token's rows of `drows` [R,H].
Tensor dispatch_backward(const Tensor& drows, const DispatchPlan& plan);

/// out[t] = Σ_j weights[t,j] · y[row of choice j], for a float y [R,N] and f32 `weights` [T,k].
Tensor combine(const Tensor& y, const DispatchPlan& plan, const Tensor& weights);

struct CombineGradients {
  Tensor y;        ///< [R,N]
  Tensor weights;  ///< f32 [T,k]
};
/// A gradient that is not wanted is absent from the result.
struct CombineWanted {
  bool y = true;
  bool weights = true;
};
/// How the dot product behind a weight's gradient is summed.
enum class CombineStrategy : uint8_t {
  serial,  ///< From the first column to the last.
  plane,   ///< By many lanes at once, which is faster.
};
CombineGradients combine_backward(const Tensor& dout, const Tensor& y, const DispatchPlan& plan,
                                  const Tensor& weights, CombineWanted wanted = {},
                                  CombineStrategy strategy = CombineStrategy::serial);

}  // namespace weft::ops
