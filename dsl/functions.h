// Further elementwise functions. kernel.h does not include this header, so a program without it may use these
// names for its own kernels.
#pragma once

#include "weft/dsl/tile.h"

namespace weft::dsl {

// These compute in f32, and keep their relative error near zero too. The manual gives the bound of each.
Tile tanh(const Operand& x);
Tile erf(const Operand& x);
/// log(1 + x) and exp(x) - 1.
Tile log1p(const Operand& x);
Tile expm1(const Operand& x);
/// With the special cases of C: a negative base needs a whole exponent, and x⁰ and 1ʸ are always 1.
Tile pow(const Operand& base, const Operand& exponent);

/// The nearest whole number, as an f32. A tie goes to even, as in NumPy and PyTorch.
Tile round(const Operand& x);
Tile ceil(const Operand& x);
/// a·b + c in f32, rounded once.
Tile fma(const Operand& a, const Operand& b, const Operand& c);

/// As `Tile::to`, but a value beyond the range of `dtype` becomes the nearest finite one. A NaN stays a NaN,
/// or becomes 0 in an integer.
Tile saturating_cast(const Operand& x, DType dtype);
/// The upper half of the product of two integers, in the type of `a * b`.
Tile mul_high(const Operand& a, const Operand& b);

}  // namespace weft::dsl
