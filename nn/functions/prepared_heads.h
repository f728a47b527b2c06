// Attention on a fused projection, with all that the families add to it.
#pragma once

#include <functional>

#include "weft/nn/attention.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {

/// How a fused projection departs from plain q, k and v.
struct HeadFeatures {
  /// Each head of q is followed by as many logits, whose sigmoids multiply its output.
  bool has_output_gate = false;
  /// An RMS norm with no weight acts on each head of v.
  bool normalizes_values = false;
  /// The projection has no v. Its keys, before their norm and rotation, are the values too.
  bool has_keys_as_values = false;

  /// Of the projection, in heads.
  [[nodiscard]] int64_t per_query_head() const { return has_output_gate ? 2 : 1; }
  [[nodiscard]] int64_t per_key_head() const { return has_keys_as_values ? 1 : 2; }
};

struct FusedHeads {
  Variable projection;
  HeadNorms norms;
  AttentionOptions options;
  HeadFeatures features;
  /// [heads], or absent.
  Variable sinks;

  [[nodiscard]] ops::AttentionOptions kernel_options() const {
    return {options.scale, options.window, sinks.value()};
  }
};

/// As the `attention` of nn/attention.h.
Variable attention(const FusedHeads& heads, const Tensor& rope_table, const ops::PackedLayout& layout);

/// The heads of a fused projection, normalized and rotated for the attention kernels.
class PreparedHeads {
 public:
  PreparedHeads(const FusedHeads& heads, const ops::Rotation& rotation);

  [[nodiscard]] const ops::Qkv& ready() const { return ready_; }
  /// [T,heads·d], from the kernels' result [T,heads,d].
  [[nodiscard]] Tensor output(const Tensor& attended) const;

  /// Adds to the gradients of the projection and the norms. `attend_backward` writes those of `ready`.
  void backward(
      const Tensor& dout, const Tensor& attended,
      const std::function<void(const Tensor& dattended, const ops::Qkv& dready)>& attend_backward) const;

 private:
  FusedHeads heads_;
  ops::Rotation rotation_;
  ops::Qkv ready_;
};

}  // namespace weft::nn
