#include "weft/dsl/fp8.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace weft::ir {

float round_to_fp8(float value, DType dtype) {
  constexpr uint32_t kExponentField = 0x7F800000;
  if (std::isnan(value)) return value;
  const Fp8Format format(dtype);
  const float magnitude = std::min(std::abs(value), format.largest);
  const auto power = std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) & kExponentField);
  const float addend = std::max(power, format.smallest_normal) * format.rounder;
  return std::copysign(magnitude + addend - addend, value);
}

uint8_t to_fp8_bits(float value, DType dtype) {
  const Fp8Format format(dtype);
  const int magnitude = to_half_bits(std::abs(value) / format.scale, f16) >> format.shift;
  return static_cast<uint8_t>((std::signbit(value) ? Fp8Format::kSign : 0) |
                              (std::isnan(value) ? Fp8Format::kNaN : magnitude));
}

float from_fp8_bits(uint8_t bits, DType dtype) {
  const Fp8Format format(dtype);
  const int field = bits & ~Fp8Format::kSign;
  const float magnitude = from_half_bits(static_cast<uint16_t>(field << format.shift), f16) * format.scale;
  return std::copysign(field == Fp8Format::kNaN ? NAN : magnitude, bits == field ? 1.0F : -1.0F);
}

}  // namespace weft::ir
