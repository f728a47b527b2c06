#pragma once

#include "weft/nn/attention.h"
#include "weft/nn/layers/sublayer.h"
#include "weft/ops/attention/decode.h"

namespace weft::nn {

/// One layer's KV cache, for generation. Each of its slots holds a text, and it grows with the longest.
class KeyValueCache {
 public:
  KeyValueCache() = default;
  /// The two go on apart.
  KeyValueCache(const KeyValueCache& other);
  KeyValueCache& operator=(const KeyValueCache&) = delete;

  /// `attention` for the tokens that go to the context's places, with no gradient.
  Variable attend(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                  const AttentionOptions& options, const LayerContext& context);

 private:
  ops::KvCache kept_;
};

}  // namespace weft::nn
