#pragma once

#include "weft/nn/layers/sublayer.h"
#include "weft/ops/attention/decode.h"

namespace weft::nn {

/// One layer's KV cache, for generation. Each of its slots holds a text, and it grows with the longest.
class KeyValueCache {
 public:
  KeyValueCache() = default;
  /// The copy has memory of its own.
  KeyValueCache(const KeyValueCache& other);
  KeyValueCache& operator=(const KeyValueCache&) = delete;

  /// Writes the tokens' keys and values [T,kv_heads,d] to the context's places, and gives the whole cache.
  ops::KvCache append(const Tensor& k, const Tensor& v, const LayerContext& context);
  /// The same for a latent cache, whose values are the first `value_size` channels of its keys.
  ops::KvCache append(const Tensor& k, int64_t value_size, const LayerContext& context);

 private:
  ops::KvCache kept_;
};

}  // namespace weft::nn
