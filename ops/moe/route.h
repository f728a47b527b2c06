// Softmax top-k routing of T tokens among E experts.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/balance.h"

namespace weft::ops {

struct RouteOptions {
  int64_t top_k = 1;
  /// Divides a token's weights by their sum.
  bool renormalize = false;
};

struct Routing {
  Tensor ids;      ///< i32 [T,k], the most probable first. A tie goes to the lower id.
  Tensor weights;  ///< f32 [T,k]
};

/// Routes by float `logits` [T,E]. A row with a NaN, a +inf or only -inf gets ids 0..k-1 and NaN weights.
Routing route(const Tensor& logits, const RouteOptions& options);

/// A balance loss's part in the logits' gradient.
struct BalanceGradient {
  Balance balance;
  /// f32, of one element: the derivative of the whole loss by `balance.loss_sum`. If it is absent,
  /// the balance loss has no part.
  Tensor scale;
};

/// The logits' gradient, in their dtype, from the weights' (f32 [T,k]). Selection has no gradient.
Tensor route_backward(const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                      const RouteOptions& options, const BalanceGradient& balance = {});

}  // namespace weft::ops
