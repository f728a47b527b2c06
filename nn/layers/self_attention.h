#pragma once

#include <cstdint>

#include "weft/nn/functions/prepared_heads.h"
#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/sublayer.h"

namespace weft::nn {

/// What one RMS norm of q or k spans, before the rotation.
enum class QkNorm : uint8_t { none, each_head, all_heads };

struct AttentionShape {
  using Layer = class SelfAttention;

  int64_t hidden = 0;
  AttentionOptions options;
  RopeConfig rope;
  QkNorm norm = QkNorm::none;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  NormWeight norm_weight = NormWeight::plain;
  HeadFeatures features;
  bool has_sinks = false;
};

/// Grouped-query attention. It generates with a KV cache.
class SelfAttention : public Sublayer {
 public:
  SelfAttention(const AttentionShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override { visit("attention", *this); }
  void set_parallel_hooks(const ParallelHooks& hooks) override { region = hooks.region; }
  Variable forward(const Variable& x, LayerContext& context) const override;
  [[nodiscard]] bool generates_batches() const override { return true; }

  /// Its head counts are those of the whole layer. `forward` takes them from the weights.
  AttentionOptions options;
  RopeConfig rope;
  QkNorm norm;
  NormWeight norm_weight;
  HeadFeatures features;
  Linear qkv;  ///< The rows of q, then k, then v: one matmul gives all three.
  Parameter q_norm;
  Parameter k_norm;
  Parameter sinks;  ///< [heads], or absent.
  Linear output;
  /// A rank has some of the key heads, with their query heads. It has all of both norms.
  Region region;

 private:
  [[nodiscard]] Variable normalize_all_heads(const Variable& fused, const AttentionOptions& part) const;
};

}  // namespace weft::nn
