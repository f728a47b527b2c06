// Causal attention on one fused projection, whose columns are the heads of q, then k, then v.
#pragma once

#include <cstdint>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/attention/packed_layout.h"

namespace weft::nn {

struct AttentionOptions {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  float norm_epsilon = 0;
  float scale = 0;
  /// If above 0, a token sees only this many, itself included.
  int64_t window = 0;
};

/// The weights [head_size] of an RMS norm over each head. Either may be absent.
struct HeadNorms {
  Variable q;
  Variable k;
};

/// Each head of q and k is first normalized, and then rotated by `rope_table`. A table for fewer channels
/// than a head has turns only the first.
Variable attention(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                   const ops::PackedLayout& layout, const AttentionOptions& options);

/// One layer's keys and values of one text, for generation.
class KeyValueCache {
 public:
  /// `attention` for the text's next tokens, with no gradient.
  Variable attend(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                  const AttentionOptions& options);

  [[nodiscard]] int64_t tokens() const { return tokens_; }

 private:
  void append(const Tensor& keys, const Tensor& values);

  /// [2,room,kv_heads,head_size]: the keys, then the values.
  Tensor kept_;
  int64_t tokens_ = 0;
};

}  // namespace weft::nn
