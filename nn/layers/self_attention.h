#pragma once

#include <cstdint>

#include "weft/nn/attention.h"
#include "weft/nn/layers/key_value_cache.h"
#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/region.h"

namespace weft::nn {

/// What one RMS norm of q or k spans, before the rotation.
enum class QkNorm : uint8_t { none, each_head, all_heads };

struct AttentionShape {
  int64_t hidden = 0;
  AttentionOptions options;
  QkNorm norm = QkNorm::none;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
};

class SelfAttention : public Module {
 public:
  SelfAttention(const AttentionShape& shape, const Placement& placement);
  void members(const Visitor& visit) override;

  /// With a `cache`, x continues the one text whose keys and values are in it.
  [[nodiscard]] Variable forward(const Variable& x, const Tensor& rope_table, const ops::PackedLayout& layout,
                                 KeyValueCache* cache = nullptr) const;

  /// Its head counts are those of the whole layer. `forward` takes them from the weights.
  AttentionOptions options;
  QkNorm norm;
  Linear qkv;  ///< The rows of q, then k, then v: one product gives all three.
  Parameter q_norm;
  Parameter k_norm;
  Linear output;
  /// A part has some of the key heads, with their query heads. It has all of both norms.
  Region region;

 private:
  [[nodiscard]] Variable normalize_all_heads(const Variable& fused, const AttentionOptions& part) const;
};

}  // namespace weft::nn
