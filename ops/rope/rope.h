// Rotary position embedding (RoPE) in transformers' rotate-half form: channel i pairs with channel i + d/2.
// Activations are float [T,heads,d] with an even d, and may be slices of a fused projection.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// theta^(-2i/d) for each of the d/2 pairs.
std::vector<float> rope_frequencies(int64_t head_size, double theta);

/// f32 [positions, 2, d/2]: the cosines and then the sines of position · frequency.
Tensor rope_table(std::span<const float> frequencies, int64_t positions, Device device);

struct Rotation {
  Tensor table;      ///< From `rope_table`. A token whose position is outside it becomes NaN.
  Tensor positions;  ///< i32 [T], as `PackedLayout::positions` gives.
};

Tensor rope(const Tensor& x, const Rotation& rotation);
/// Writes x's gradient into `dx`, which does not overlap `dout`.
void rope_backward(const Tensor& dout, const Rotation& rotation, const Tensor& dx);

/// QK norm fused with RoPE: RMSNorm over each head, with a float `weight` [d], and then the rotation.
Tensor norm_rope(const Tensor& x, const Tensor& weight, float epsilon, const Rotation& rotation);
/// Writes x's gradient into `dx`, which overlaps neither `dout` nor x.
void norm_rope_backward(const Tensor& dout, const Tensor& x, const Tensor& weight, float epsilon,
                        const Rotation& rotation, const Tensor& dx, const Destination& dweight);

}  // namespace weft::ops
