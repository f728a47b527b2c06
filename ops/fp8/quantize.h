// Block-scaled FP8, in the recipe of DeepSeek-V3: e4m3 codes, with one f32 scale for each 1 × 128 block of
// activations and for each 128 × 128 block of weights. A value is its code times its block's scale. Blocks at
// an edge may be short.
#pragma once

#include <cstdint>

#include "weft/dsl/tile.h"
#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

constexpr int64_t kFp8Block = 128;

struct Fp8Rows {
  Tensor codes;   ///< e4m3 [M,K]
  Tensor scales;  ///< f32 [M,⌈K/128⌉]

  /// With the strides that a GEMM reads fastest.
  static Fp8Rows empty(int64_t rows, int64_t columns, Device device);
};

struct Fp8Weights {
  Tensor codes;   ///< e4m3 [E,N,K]
  Tensor scales;  ///< f32 [E,⌈N/128⌉,⌈K/128⌉]

  [[nodiscard]] Fp8Weights transposed() const {
    return {codes.transposed(), scales.defined() ? scales.transposed() : scales};
  }
};

/// Each block's largest magnitude becomes the largest code. A NaN or an infinity becomes a NaN.
Fp8Rows quantize_fp8_rows(const Tensor& x);
/// `w` may have any strides. The blocks are square, so its transpose is rounded alike.
Fp8Weights quantize_fp8_weights(const Tensor& w);
/// What the tensor cores take for `w`, which holds floats if it has no scales: FP8 codes that are contiguous
/// along K.
Fp8Weights in_fp8(const Fp8Weights& w);

struct Fp8Tile {
  dsl::Tile codes;
  dsl::Tile scale;
};
/// In a kernel: quantizes `values`, given the largest magnitude of each block, which broadcasts against them.
Fp8Tile quantize_fp8(const dsl::Tile& values, const dsl::Tile& largest);

}  // namespace weft::ops
