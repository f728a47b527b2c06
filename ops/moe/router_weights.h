// The weights that a router gives to experts that are already chosen, and their gradient.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/balance.h"
#include "weft/ops/moe/router_score.h"

namespace weft::ops {

/// A choice's weight is `scale` times its expert's score.
struct Weighting {
  RouterScore score = RouterScore::softmax;
  /// Divides by the sum of the token's chosen scores, with no epsilon but `sqrt_softplus`'s 1e-20.
  bool renormalize = false;
  float scale = 1;

  bool operator==(const Weighting&) const = default;
};

constexpr int64_t kMaxSelected = 64;

/// f32 [T,k], for float `logits` [T,E] and `ids` [T,k] of i32, u32 or i64, with k up to E and kMaxSelected.
/// A repeated id counts each time. An id outside [0,E) makes its token's row NaN, here and in backward.
Tensor selected_router_weights(const Tensor& logits, const Tensor& ids, const Weighting& weighting);
/// The same, into a tensor that overlaps no input.
void selected_router_weights_into(const Tensor& logits, const Tensor& ids, const Weighting& weighting,
                                  const Tensor& out);

/// The logits' gradient, in their dtype, from the weights' (f32 [T,k]) and from the router's own losses.
Tensor selected_router_backward(const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                                const Weighting& weighting, const RouterLossGradient& losses = {});
/// The same, into a tensor that overlaps no input.
void selected_router_backward_into(const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                                   const Weighting& weighting, const Tensor& out,
                                   const RouterLossGradient& losses = {});

}  // namespace weft::ops
