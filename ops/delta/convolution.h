// A short causal depthwise convolution, followed by SiLU. x is [T,groups,width], and `weight` is
// [groups,width,taps], whose last tap meets the token itself. Nothing reaches across a document's start.
#pragma once

#include <cstdint>

#include "weft/ops/attention/decode.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// The kernels unroll the taps.
constexpr int64_t kMaxConvolutionTaps = 8;

/// Writes `out`, which is like x.
void causal_convolution(const Tensor& x, const Tensor& weight, const PackedLayout& layout, const Tensor& out);

/// Writes `dx`, which is like x.
void causal_convolution_backward(const Tensor& dout, const Tensor& x, const Tensor& weight,
                                 const PackedLayout& layout, const Tensor& dx, const Destination& dweight);

/// The same for documents that each continue the text in a slot of their own. `history` is
/// [slots,taps,groups,width], in x's dtype. It keeps each text's last inputs, at their positions modulo
/// `taps`.
void decode_convolution(const Tensor& x, const Tensor& weight, const PackedLayout& layout,
                        const Tensor& history, const CachePlaces& places, const Tensor& out);

}  // namespace weft::ops
