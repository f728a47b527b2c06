#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

struct SamplingRule {
  /// Finite. 0 takes the most probable token, and of equals the lowest.
  double temperature = 1;
  /// In (0, 1]. Only the most probable tokens that together reach this probability can be drawn.
  double top_p = 1;
};

/// i32 [T]: a token for each row of the float `logits` [T,V], or -1 for a row with a NaN, +infinity or no
/// finite logit. The tokens share the interval [0, 1) by their probabilities, and the row's number in
/// `uniforms` (f32 [T]) picks one. They lie there in order of their ids, or with a `top_p` below 1 the most
/// probable first. If `allowed` (u8 [V]) is present, the tokens for which it has 0 do not count.
Tensor sample(const Tensor& logits, const Tensor& uniforms, const SamplingRule& rule,
              const Tensor& allowed = {});

}  // namespace weft::ops
