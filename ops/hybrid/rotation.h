// Rotary position embedding on adjacent pairs of each head's last channels, with an RMS norm before it.
// Activations are float [T,heads,d].
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"
#include "weft/ops/rope/rope.h"

namespace weft::ops {

// A rotation's table [positions,2,p] rotates the last 2p channels. With an absent table nothing is rotated.

Tensor rotate_pairs(const Tensor& x, const Rotation& rotation);
/// By the opposite angles. Each of the two is the other's backward.
Tensor rotate_pairs_back(const Tensor& x, const Rotation& rotation);

struct HeadNorm {
  Tensor weight;  ///< Float [d], or absent.
  float epsilon = 0;
};

/// Normalizes each head and rotates it, into a tensor of any float dtype.
void norm_rotate(const Tensor& x, const HeadNorm& norm, const Rotation& rotation, const Tensor& out);
/// x's gradient, in its dtype.
Tensor norm_rotate_backward(const Tensor& dout, const Tensor& x, const HeadNorm& norm,
                            const Rotation& rotation, const Destination& dweight);

}  // namespace weft::ops
