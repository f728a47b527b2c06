#pragma once

#include <functional>

#include "weft/nn/attention.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {

/// The heads of a fused projection, with those of q and k normalized and rotated for the attention kernels.
class PreparedHeads {
 public:
  PreparedHeads(const Tensor& qkv, const HeadNorms& norms, const ops::Rotation& rotation,
                const AttentionOptions& options);

  [[nodiscard]] const ops::Qkv& ready() const { return ready_; }

  /// The projection's gradient, from that of `ready`, which `fill` writes. It adds to the norms' gradients.
  [[nodiscard]] Tensor backward(const std::function<void(const ops::Qkv& dready)>& fill) const;

 private:
  Tensor qkv_;
  HeadNorms norms_;
  ops::Rotation rotation_;
  AttentionOptions options_;
  ops::Qkv ready_;
};

}  // namespace weft::nn
