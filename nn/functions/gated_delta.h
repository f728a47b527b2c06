// Gated DeltaNet between its projections: a causal convolution of q, k and v, the gated delta rule on them,
// and a gated RMSNorm of each head's result.
#pragma once

#include <cstdint>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/attention/decode.h"

namespace weft::nn {

/// The order of a projection's outputs.
enum class DeltaOrder : uint8_t {
  by_kind,      ///< All heads of q, then those of k, v and z. Likewise b, then a.
  by_key_head,  ///< That order for each key head in turn, with its value heads.
};

struct GatedDeltaOptions {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  DeltaOrder order = DeltaOrder::by_kind;
  float norm_epsilon = 1e-6F;

  [[nodiscard]] int64_t key_width() const { return key_heads * key_size; }
  [[nodiscard]] int64_t value_width() const { return value_heads * value_size; }
  /// The channels of q, k and v together.
  [[nodiscard]] int64_t convolved_width() const { return 2 * key_width() + value_width(); }
};

struct GatedDeltaInputs {
  Variable qkvz;         ///< [T, convolved width + value width]
  Variable ba;           ///< [T, 2·value_heads]
  Variable convolution;  ///< [convolved width,1,taps], always ordered by kind.
  Variable log_rate;     ///< [value_heads]
  Variable step_bias;    ///< [value_heads]
  Variable norm;         ///< [value_size]
};

/// [T, value width]
Variable gated_delta(const GatedDeltaInputs& in, const ops::PackedLayout& layout,
                     const GatedDeltaOptions& options);

/// One layer's cache, for generation. Each of its slots holds a text's state, and the last inputs of its
/// convolution. Its size does not depend on the texts' lengths.
class GatedDeltaCache {
 public:
  GatedDeltaCache() = default;
  /// The copy has memory of its own.
  GatedDeltaCache(const GatedDeltaCache& other);
  GatedDeltaCache& operator=(const GatedDeltaCache&) = delete;

  /// `gated_delta` for the tokens that go to these places among `slots` texts, with no gradient.
  Variable extend(const GatedDeltaInputs& in, const ops::PackedLayout& layout,
                  const GatedDeltaOptions& options, const ops::CachePlaces& places, int64_t slots);

 private:
  Tensor history_;  ///< [slots,taps,convolved width]
  Tensor states_;   ///< f32 [slots,value_heads,value_size,key_size]
};

}  // namespace weft::nn
