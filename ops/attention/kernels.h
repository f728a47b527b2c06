// Attention's kernels, after FlashAttention-2. An instance owns a block of one document's tokens in one head,
// and streams the tokens that they interact with, a step at a time. The forward pass and dQ own queries. dK
// and dV own keys, and recompute the scores, so that no two instances add to one gradient and the results are
// deterministic. The accumulators live in registers. Where dK's and dV's do not fit together, as with heads
// of 256, `attend_backward_keys` runs once for each.
//
// q, k, v and their gradients are [tokens, heads, channels]. `lse`, each softmax's log-sum-exp in base 2, and
// `delta` are [heads, tokens]. `list` is a result of `TileLists::of` for the configuration's block. The
// instances take `band` of the heads at a time, which divides their number.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/dsl/kernel.h"
#include "weft/ops/attention/config.h"

namespace weft::ops {

/// A query sees no key after itself, and with a `window` above 0 only the last so many.
struct CausalMask {
  int64_t window = 0;

  bool operator==(const CausalMask&) const = default;
};

void attend(dsl::In q, dsl::In k, dsl::In v, std::optional<dsl::In> sinks, dsl::In list, dsl::Scalar band,
            dsl::Scalar scale, dsl::Out out, dsl::Out lse, CausalMask mask, const AttentionConfig& c);

/// Also gives `delta` = Σ dout·out, the term that a softmax's gradient subtracts from each row.
void attend_backward_queries(dsl::In q, dsl::In k, dsl::In v, dsl::In out, dsl::In dout, dsl::In lse,
                             dsl::In list, dsl::Scalar band, dsl::Scalar scale, dsl::Out dq, dsl::Out delta,
                             CausalMask mask, const AttentionConfig& c);

/// Computes whichever of dk and dv is present. They may have several times as many heads as k. Each of those
/// parts then sums over its share of the query heads, and `sum_head_parts` adds them up.
void attend_backward_keys(dsl::In q, dsl::In k, dsl::In v, dsl::In dout, dsl::In lse, dsl::In delta,
                          dsl::In list, dsl::Scalar band, dsl::Scalar scale, std::optional<dsl::Out> dk,
                          std::optional<dsl::Out> dv, CausalMask mask, const AttentionConfig& c);

/// `width` is a power of two that covers the channels.
void sum_head_parts(dsl::In parts, dsl::Out out, int64_t width);

/// A sink's score has the gradient p·(0 - delta), since it has no value.
void attend_backward_sinks(dsl::In sinks, dsl::In lse, dsl::In delta, dsl::InOut dsinks, bool accumulate);

}  // namespace weft::ops
