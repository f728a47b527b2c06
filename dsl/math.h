// Arithmetic on tiles. Operands broadcast as in NumPy. As in C++, narrow types widen first: the
// floats to f32, and integers and bool to i32. Mixed operands take the later of i32, u32, i64, f32.
#pragma once

#include <cstdint>
#include <limits>

#include "weft/dsl/tile.h"

namespace weft::dsl {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tile operator-(const Operand& a);
Tile operator+(const Operand& a, const Operand& b);
Tile operator-(const Operand& a, const Operand& b);
Tile operator*(const Operand& a, const Operand& b);
Tile operator/(const Operand& a, const Operand& b);
Tile operator%(const Operand& a, const Operand& b);

/// On two booleans, &, | and ^ give a boolean.
Tile operator&(const Operand& a, const Operand& b);
Tile operator|(const Operand& a, const Operand& b);
Tile operator^(const Operand& a, const Operand& b);
Tile operator~(const Operand& a);
/// Takes a Tile, because for an Operand the deleted conversion to bool would be as good a match.
Tile operator!(const Tile& a);
Tile operator<<(const Operand& a, const Operand& b);
Tile operator>>(const Operand& a, const Operand& b);

Tile operator==(const Operand& a, const Operand& b);
Tile operator!=(const Operand& a, const Operand& b);
Tile operator<(const Operand& a, const Operand& b);
Tile operator<=(const Operand& a, const Operand& b);
Tile operator>(const Operand& a, const Operand& b);
Tile operator>=(const Operand& a, const Operand& b);

Tile& operator+=(Tile& a, const Operand& b);
Tile& operator-=(Tile& a, const Operand& b);
Tile& operator*=(Tile& a, const Operand& b);
Tile& operator/=(Tile& a, const Operand& b);

Tile where(const Operand& condition, const Operand& if_true, const Operand& if_false);
/// Of a number and a NaN, these give the number.
Tile minimum(const Operand& a, const Operand& b);
Tile maximum(const Operand& a, const Operand& b);
Tile clamp(const Operand& x, const Operand& low, const Operand& high);
/// The quotient of two integers, rounded towards plus infinity.
Tile ceil_div(const Operand& a, const Operand& b);
using weft::ceil_div;

Tile abs(const Operand& x);
Tile floor(const Operand& x);
Tile sqrt(const Operand& x);
Tile is_nan(const Operand& x);
Tile is_finite(const Operand& x);

// Fast functions, which may flush subnormals to zero. The manual gives the error bound of each.
Tile rsqrt(const Operand& x);
Tile reciprocal(const Operand& x);
Tile exp2(const Operand& x);
Tile exp(const Operand& x);
Tile log2(const Operand& x);
Tile log(const Operand& x);
Tile sin(const Operand& x);
Tile cos(const Operand& x);
Tile sigmoid(const Operand& x);

/// How `dot` multiplies f32 operands.
enum class Precision : uint8_t {
  full,
  tf32,  ///< A GPU may round them to 11 significant bits, to use its tensor cores.
};

/// accumulator + a·b, for a [M,K] and b [K,N]. The result is f32 for operands of one float type or of any two
/// FP8 types, and i32 for operands of i8. With [B,M,K] and [B,K,N] it multiplies B pairs of matrices.
Tile dot(const Operand& a, const Operand& b, const Operand& accumulator = 0.0F,
         Precision precision = Precision::full);

/// table[indices], for a table of rank 1. Indices wrap around its extent.
Tile lookup(const Operand& table, const Operand& indices);

}  // namespace weft::dsl
