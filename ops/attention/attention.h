// Causal grouped-query attention (GQA) over packed documents, in the manner of FlashAttention: the scores are
// never materialized. Results are deterministic.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/attention/packed_layout.h"
#include "weft/ops/destination.h"

namespace weft::ops {

constexpr int64_t kMaxHeadSize = 512;

/// q is [T,heads,d], k is [T,kv_heads,d] and v is [T,kv_heads,dv], where kv_heads divides heads. They share
/// a float dtype and may be slices of one tensor.
struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;
};

struct AttentionOptions {
  /// Multiplies the scores, and is positive. By default it is 1/√d.
  std::optional<float> scale;
  /// A sliding window: if it is above 0, a token attends to only this many, itself included.
  int64_t window = 0;
  /// Attention sinks: a float [heads] of logits that join each softmax and have no value. It may be absent.
  Tensor sinks = Tensor();
};

struct AttentionResult {
  Tensor out;      ///< [T,heads,dv]
  Tensor log_sum;  ///< f32 [heads,T]: the log-sum-exp (LSE) in base 2, for backward.
};

/// softmax(scale · q·kᵀ)·v, each token over itself and the earlier ones of its document.
AttentionResult attention(const Qkv& in, const PackedLayout& layout, const AttentionOptions& options = {});

/// Writes the gradients into `gradients`, which are shaped like `in`. The options are forward's.
void attention_backward(const Tensor& dout, const Qkv& in, const AttentionResult& result,
                        const PackedLayout& layout, const Qkv& gradients,
                        const AttentionOptions& options = {});
/// The same, and stores or adds the gradient of the options' sinks.
void attention_backward(const Tensor& dout, const Qkv& in, const AttentionResult& result,
                        const PackedLayout& layout, const Qkv& gradients, const AttentionOptions& options,
                        const Destination& dsinks);

/// One decoding step, [1,heads,dv]. q has one token, which is the last of those in the KV cache k and v.
Tensor attention_of_last(const Qkv& in, const AttentionOptions& options = {});

}  // namespace weft::ops
