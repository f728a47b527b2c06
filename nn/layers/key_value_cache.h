#pragma once

#include <cstdint>

#include "weft/nn/attention.h"

namespace weft::nn {

/// One layer's keys and values of one text, for generation.
class KeyValueCache {
 public:
  KeyValueCache() = default;
  /// The two go on apart.
  KeyValueCache(const KeyValueCache& other);
  KeyValueCache& operator=(const KeyValueCache&) = delete;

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
