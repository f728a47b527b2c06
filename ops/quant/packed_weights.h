// Frozen weights in four or eight bits, for E experts' matrices [N,K].
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

enum class Scheme : uint8_t { nf4, awq, fp8, mxfp4 };

inline constexpr std::array kSchemes{Scheme::nf4, Scheme::awq, Scheme::fp8, Scheme::mxfp4};

/// Such as "nf4".
std::string scheme_name(Scheme scheme);

/// NF4, in bitsandbytes' layout. The n = E·N·K values are taken in row-major order, and blocks run across
/// rows and experts. w = book[code]·scale.
///
///     codes    u8, ⌈n/2⌉ elements; the even value is in the high half of a byte
///     scales   f32, ⌈n/block⌉ elements
///
/// AWQ, in AutoAWQ's GEMM layout. Row 8m+j is nibble (0,4,1,5,2,6,3,7)[j] of word m.
/// w = (code − zero)·scale, rounded to the scales' dtype.
///
///     codes    i32 [E,K,N/8]
///     zeros    i32 [E,K/block,N/8]
///     scales   float [E,K/block,N]
///     bias     [E,N] in the scales' dtype, or absent
///
/// Block-scaled FP8, as DeepSeek-V3 has it. A block is a square whose side is a power of two, and those at an
/// edge may be short. w = code·scale.
///
///     codes    e4m3 [E,N,K]
///     scales   f32 [E,⌈N/block⌉,⌈K/block⌉]
///
/// MXFP4, the OCP's microscaling format. A block is 32 values of a row. w = e2m1(code)·2^(scale − 127).
///
///     codes    u8 [E,N,K/2]; the even column is in the low half of a byte
///     scales   u8 [E,N,K/32]
struct PackedWeights {
  Scheme scheme = Scheme::nf4;
  Shape shape;  ///< [E,N,K]
  /// The values that share a scale: a block, AWQ's group, or the side of FP8's square.
  int64_t block = 0;
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  Tensor bias;

  [[nodiscard]] int64_t experts() const { return shape.at(0); }
  [[nodiscard]] int64_t outputs() const { return shape.at(1); }
  [[nodiscard]] int64_t inputs() const { return shape.at(2); }
  [[nodiscard]] size_t bytes() const;
};

using Allocate = Tensor (*)(Shape, DType, Device);

/// With tensors that are not initialized. NF4's are flat, unless the block divides N·K: then they
/// have a row for each expert. `scale_dtype` is for AWQ.
PackedWeights empty_packed(Scheme scheme, const Shape& shape, int64_t block, DType scale_dtype, Device device,
                           Allocate allocate = Tensor::empty);

/// The part [begin, end) of dimension 0, 1 or 2, which shares memory where it can. A cut through a block,
/// a group or a word is a ShapeError. Of the parts along K, only the first keeps the bias.
PackedWeights slice(const PackedWeights& weights, int dimension, int64_t begin, int64_t end);

}  // namespace weft::ops
