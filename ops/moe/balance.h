#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// One row of a batch has the balance loss E · Σ_e f_e · P_e, where f_e is expert e's share of the
/// row's choices and P_e its mean probability.
struct Balance {
  /// f32 []: the rows' losses, each times its token count. Divide by the whole step's tokens.
  Tensor loss_sum;
  /// f32 [B,E]: E · f_e, the derivative of `loss_sum` by each probability of a token in that row.
  Tensor slopes;
  Tensor boundaries;
};

/// For float `logits` [T,E] and i32 `ids` [T,k]. Row b is the tokens [boundaries[b], boundaries[b + 1]);
/// `boundaries` is i32 [B+1] and never falls. Rows may be empty, and tokens in no row do not count.
/// `route_backward` gives the gradient.
Balance balance_loss(const Tensor& logits, const Tensor& ids, const Tensor& boundaries);

}  // namespace weft::ops
