// Causal grouped-query attention (GQA) on one fused projection, whose columns are the heads of q, then k,
// then v.
#pragma once

#include <cstdint>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/attention/packed_layout.h"

namespace weft::nn {

struct AttentionOptions {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  /// The epsilon of the `HeadNorms`.
  float norm_epsilon = 1e-6F;
  /// The factor on q·k, usually 1/√head_size. It must be set.
  float scale = 0;
  /// A sliding window: if it is above 0, a token attends to only this many, itself included.
  int64_t window = 0;
};

/// The weights [head_size] of QK norm, an RMSNorm over each head. Either may be absent.
struct HeadNorms {
  Variable q;
  Variable k;
};

/// [T,heads·head_size]. Each head of q and k is first normalized, and then rotated by `rope_table`, from
/// `ops::rope_table`. A table for fewer channels than a head has gives partial RoPE, on the first channels.
Variable attention(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                   const ops::PackedLayout& layout, const AttentionOptions& options);

}  // namespace weft::nn
