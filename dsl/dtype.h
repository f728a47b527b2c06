#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace weft {

/// Element types. In memory a `boolean` is one byte that holds 0 or 1. `e4m3` and `e5m2` are the OCP 8-bit
/// floats (FP8); `e4m3` has no infinities.
enum class DType : uint8_t { boolean, u8, i8, i32, u32, i64, f16, bf16, f32, e4m3, e5m2, i16, u16 };
using enum DType;

// What the functions below are made of, and no part of the interface.
namespace ir {

struct DTypeInfo {
  enum class Kind : uint8_t { truth, unsigned_integer, signed_integer, floating };

  DType dtype;
  const char* name;
  int bits;
  Kind kind;
  /// For a float: the stored bits of its significand, and its largest finite value.
  int mantissa_bits;
  float largest;
  /// The type that holds an element in generated code. A narrow float is held as its bits.
  const char* cuda;
  const char* llvm;
  /// The ncclDataType_t, or -1 if NCCL has none, and the DLDataTypeCode.
  int nccl;
  uint8_t dlpack;
  const char* safetensors;
};

inline constexpr auto kDTypeTable = [] {
  using enum DTypeInfo::Kind;
  // clang-format off
  return std::to_array<DTypeInfo>({
      // dtype  name    bits kind             mantissa, largest     CUDA    LLVM     NCCL DLPack safetensors
      {boolean, "bool", 8,   truth,            0,  0,               "bool", "i8",    1,   6,     "BOOL"},
      {u8,      "u8",   8,   unsigned_integer, 0,  0,               "u8",   "i8",    1,   1,     "U8"},
      {i8,      "i8",   8,   signed_integer,   0,  0,               "i8",   "i8",    0,   0,     "I8"},
      {i32,     "i32",  32,  signed_integer,   0,  0,               "i32",  "i32",   2,   0,     "I32"},
      {u32,     "u32",  32,  unsigned_integer, 0,  0,               "u32",  "i32",   3,   1,     "U32"},
      {i64,     "i64",  64,  signed_integer,   0,  0,               "i64",  "i64",   4,   0,     "I64"},
      {f16,     "f16",  16,  floating,         10, 65504,           "u16",  "i16",   6,   2,     "F16"},
      {bf16,    "bf16", 16,  floating,         7,  0x1.FEp127F,     "u16",  "i16",   9,   4,     "BF16"},
      {f32,     "f32",  32,  floating,         23, 0x1.FFFFFEp127F, "f32",  "float", 7,   2,     "F32"},
      {e4m3,    "e4m3", 8,   floating,         3,  448,             "u8",   "i8",    10,  10,    "F8_E4M3"},
      {e5m2,    "e5m2", 8,   floating,         2,  57344,           "u8",   "i8",    11,  12,    "F8_E5M2"},
      {i16,     "i16",  16,  signed_integer,   0,  0,               "short", "i16",  -1,  0,     "I16"},
      {u16,     "u16",  16,  unsigned_integer, 0,  0,               "u16",  "i16",   -1,  1,     "U16"},
  });
  // clang-format on
}();

constexpr const DTypeInfo& info(DType dtype) { return kDTypeTable[static_cast<size_t>(dtype)]; }

}  // namespace ir

inline constexpr auto kDTypes = [] {
  std::array<DType, ir::kDTypeTable.size()> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = ir::kDTypeTable[i].dtype;
  return all;
}();

constexpr int size_of(DType dtype) { return ir::info(dtype).bits / 8; }

constexpr bool is_float(DType dtype) { return ir::info(dtype).kind == ir::DTypeInfo::Kind::floating; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }
constexpr bool is_fp8(DType dtype) { return is_float(dtype) && size_of(dtype) == 1; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != boolean; }

std::string to_string(DType dtype);

/// The bits of the f16 or bf16 nearest to `value`; a tie goes to even.
uint16_t to_half_bits(float value, DType half);
float from_half_bits(uint16_t bits, DType half);

}  // namespace weft
