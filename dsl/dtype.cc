#include "weft/dsl/dtype.h"

#include <bit>
#include <cmath>

namespace weft {

std::string to_string(DType dtype) { return ir::info(dtype).name; }

uint16_t to_half_bits(float value, DType half) {
  if (half == f16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

float from_half_bits(uint16_t bits, DType half) {
  if (half == f16) return static_cast<float>(std::bit_cast<_Float16>(bits));
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

}  // namespace weft
