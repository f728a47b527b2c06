// Attention in which all heads share one vector as both key and value. One softmax covers a window of tokens,
// compressed entries and a sink, in the manner of FlashAttention. Results are deterministic.
#pragma once

#include "weft/ops/destination.h"
#include "weft/ops/hybrid/key_lists.h"

namespace weft::ops {

struct SparseAttentionInput {
  Tensor q;     ///< Float [queries,heads,d]. Scores are q·key / √d.
  Tensor keys;  ///< The table that a KeyChoice describes, of q's dtype.
  Tensor sink;  ///< Float [heads], or absent: a logit that has no value.
};

struct SparseAttentionResult {
  Tensor out;      ///< Like q. A query without keys gives zeros.
  Tensor log_sum;  ///< f32 [queries,heads]: log2 of each softmax's denominator.
};

SparseAttentionResult sparse_attention(const SparseAttentionInput& in, const KeyChoice& choice);

struct SparseAttentionGradients {
  Tensor q;
  Tensor keys;  ///< f32
};

SparseAttentionGradients sparse_attention_backward(const Tensor& dout, const SparseAttentionInput& in,
                                                   const SparseAttentionResult& result,
                                                   const KeyChoice& choice, const Destination& dsink);

}  // namespace weft::ops
