#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace weft {

/// Element types. In memory a `boolean` is one byte that holds 0 or 1.
enum class DType : uint8_t { boolean, u8, i8, i32, u32, i64, f16, bf16, f32 };
using enum DType;
inline constexpr std::array kDTypes{boolean, u8, i8, i32, u32, i64, f16, bf16, f32};

constexpr int size_of(DType dtype) {
  switch (dtype) {
    case boolean:
    case u8:
    case i8: return 1;
    case f16:
    case bf16: return 2;
    case i64: return 8;
    default: return 4;
  }
}

constexpr bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == f32; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != boolean; }

std::string to_string(DType dtype);

/// The bits of the f16 or bf16 nearest to `value`; a tie goes to even.
uint16_t to_half_bits(float value, DType half);
float from_half_bits(uint16_t bits, DType half);

}  // namespace weft
