// A router's auxiliary losses, and load balancing by a selection bias. `logits` is float [T,E], and `ids` is
// i32 [T,k]. Sequence b of the batch is the tokens [boundaries[b], boundaries[b + 1]); `boundaries` is i32
// [B+1] and never decreases. Sequences may be empty, and tokens in no sequence do not count.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/router_score.h"

namespace weft::ops {

/// One sequence has the load-balancing loss E · Σ_e f_e · P_e, where f_e is expert e's share of the
/// sequence's choices and P_e its mean probability: its score over the sum of the token's scores.
struct Balance {
  /// f32 []: the sequences' losses, each times its token count. Divide by the whole step's tokens.
  Tensor loss_sum;
  /// f32 [B,E]: E · f_e, the derivative of `loss_sum` by each probability of a token in that sequence.
  Tensor slopes;
};

Balance balance_loss(const Tensor& logits, const Tensor& ids, const Tensor& boundaries,
                     RouterScore score = RouterScore::softmax);

/// f32 []: the sum over tokens of (log Σ_e exp(logit_e))², ST-MoE's router z-loss.
Tensor router_z_loss(const Tensor& logits, const Tensor& boundaries);

/// The part of these losses in the logits' gradient: see `selected_router_backward`. Each scale is f32, of
/// one element: the derivative of the whole loss by that sum. Where it is absent, that loss has no part.
struct RouterLossGradient {
  Tensor boundaries;
  Tensor balance_slopes;
  Tensor balance_scale;
  Tensor z_scale;
};

/// Adds to `loads` (i64 [E]) how often each expert was chosen.
void add_expert_loads(const Tensor& ids, const Tensor& boundaries, const Tensor& loads);

/// bias[e] += rate · sign(mean load - loads[e]), for f32 `bias` [E] and i64 `loads` [E]. Nothing changes
/// if `skip` (f32, of one element) is given and is not 0.
void update_selection_bias(const Tensor& bias, const Tensor& loads, float rate, const Tensor& skip = {});

}  // namespace weft::ops
