// How the 8-bit floats convert without hardware support. Every back end takes these steps.
//
// An FP8 value, scaled by a power of two, is the f16 with the same sign, exponent field and leading mantissa
// bits. That holds for subnormals too, so decoding is a shift, the f16 conversion and a multiplication.
// Encoding first rounds in f32: adding and subtracting a large power of two leaves the wanted number of
// mantissa bits, with ties to even. The rounded value then converts to f16 exactly.
#pragma once

#include <cstdint>

#include "weft/dsl/dtype.h"

namespace weft::ir {

struct Fp8Format {
  static constexpr int kSign = 0x80;
  /// Without the sign. It is a NaN in both formats, and the only one of e4m3.
  static constexpr int kNaN = 0x7F;

  explicit constexpr Fp8Format(DType dtype)
      : largest(info(dtype).largest),
        shift(info(f16).mantissa_bits - info(dtype).mantissa_bits),
        bias((1 << (6 - info(dtype).mantissa_bits)) - 1),
        scale(static_cast<float>(1 << (15 - bias))),
        smallest_normal(1 / static_cast<float>(1 << (bias - 1))),
        rounder(static_cast<float>(1 << (info(f32).mantissa_bits - info(dtype).mantissa_bits))) {}

  float largest;
  /// From the bits below the sign to those of the f16.
  int shift;
  int bias;
  /// The value divided by that of the f16.
  float scale;
  float smallest_normal;
  /// Times the power of two at or below a value, this is the number to add and subtract.
  float rounder;
};

/// Rounds to the nearest finite value; a tie goes to even. Infinities saturate too.
float round_to_fp8(float value, DType dtype);
/// The bits of a value that the type holds exactly.
uint8_t to_fp8_bits(float value, DType dtype);
float from_fp8_bits(uint8_t bits, DType dtype);

}  // namespace weft::ir
