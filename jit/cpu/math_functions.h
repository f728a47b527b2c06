// Polynomial approximations on f32 registers, without branches or calls.
#pragma once

#include "weft/jit/cpu/builder.h"

namespace weft::jit::cpu {

/// Exact at integers. Results below 2^-126 are zero.
Reg exp2(Builder& b, const Reg& x);
Reg exp(Builder& b, const Reg& x);
/// Exact at powers of two. A subnormal counts as zero.
Reg log2(Builder& b, const Reg& x);
/// sin(x + quarter_turns · π/2).
Reg sine(Builder& b, const Reg& x, int quarter_turns);

Reg expm1(Builder& b, const Reg& x);
Reg tanh(Builder& b, const Reg& x);
Reg erf(Builder& b, const Reg& x);
/// These two work in f64.
Reg log1p(Builder& b, const Reg& x);
Reg pow(Builder& b, const Reg& base, const Reg& exponent);

}  // namespace weft::jit::cpu
