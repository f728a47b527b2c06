// Attention for generation, over a KV cache that several texts share.
#pragma once

#include <cstdint>

#include "weft/ops/attention/attention.h"

namespace weft::ops {

/// Latent attention's keys are a whole latent of up to `kMaxHeadSize` channels, and a rotated part beside it.
constexpr int64_t kMaxCachedKeySize = kMaxHeadSize + 128;

/// k is [slots,room,kv_heads,d] and v is [slots,room,kv_heads,dv]. Each slot holds one text.
struct KvCache {
  Tensor k;
  Tensor v;
};

/// Where some tokens belong in a cache. Both tensors are i32 [T], and stay on the device.
struct CachePlaces {
  Tensor slots;
  Tensor positions;
  /// Above every position.
  int64_t longest = 0;
};

/// Writes the tokens' keys [T,kv_heads,d] and values [T,kv_heads,dv] to their places. `v` is absent if the
/// cache's values are a view of its keys.
void append_to_cache(const Tensor& k, const Tensor& v, const CachePlaces& places, const KvCache& cache);

/// [T,heads,dv]: each query of q [T,heads,d] attends to its slot, up to and including its own position. What
/// a query gets does not depend on the others, to the last bit.
Tensor decode_attention(const Tensor& q, const KvCache& cache, const CachePlaces& places,
                        const AttentionOptions& options = {});

}  // namespace weft::ops
