// Pools blocks of tokens into entries, by a softmax over the tokens for each channel.
#pragma once

#include "weft/ops/destination.h"
#include "weft/ops/hybrid/entries.h"

namespace weft::ops {

/// The width is c, or 2c with overlap: the first c channels count in the next block's entry, and the last c
/// in the token's own.
struct CompressorInput {
  Tensor values;  ///< Float [T,width]
  Tensor gates;   ///< Like `values`: the softmax's logits.
  Tensor bias;    ///< Float [ratio,width]: is added to the gates, by the token's place in its block.
};

struct Pooled {
  Tensor out;      ///< f32 [entries,c]. An entry that pools nothing is zero.
  Tensor log_sum;  ///< f32 [entries,c], for backward.
};

Pooled compress(const CompressorInput& in, const Tokens& tokens, const Entries& entries);

struct CompressorGradients {
  Tensor values;
  Tensor gates;
};

CompressorGradients compress_backward(const Tensor& dout, const CompressorInput& in, const Pooled& pooled,
                                      const Tokens& tokens, const Entries& entries, const Destination& dbias);

}  // namespace weft::ops
