#include "weft/jit/cpu/math_functions.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>
#include <vector>

namespace weft::jit::cpu {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kWideMantissaBits = 52;
/// A sum with it in f64 holds the nearest integer in its low bits.
constexpr double kRounder = 0x1.8p52;

/// The coefficients start with the constant term.
Reg polynomial(Builder& b, const Reg& x, const std::vector<double>& coefficients) {
  Reg sum = real(x.type, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = b.intrinsic("fmuladd", {sum, x, real(x.type, coefficients[i])});
  }
  return sum;
}

/// Keeps a NaN.
Reg clamp(Builder& b, const Reg& x, double low, double high) {
  const Reg raised = b.select(b.compare("fcmp ogt", real(x.type, low), x), real(x.type, low), x);
  return b.select(b.compare("fcmp olt", real(x.type, high), raised), real(x.type, high), raised);
}

/// 2^(whole + fraction), for a whole number from -127 to 128 and a fraction from about 0 to 1. The two limits
/// give the exponent fields of zero and of infinity.
Reg power_of_two(Builder& b, const Reg& whole, const Reg& fraction) {
  // A minimax fit of 2^f on [0, 1], with a relative error of 8.3e-8.
  const Reg mantissa =
      polynomial(b, fraction, {1, 0.6931513, 0.24016444, 0.055799913, 0.009017031, 0.00186713});
  // Added to 2^23, an integer shows in the low bits.
  const Reg biased = b.binary("fadd", whole, real(whole.type, 0x1p23 + kExponentBias));
  const Reg power = b.binary("shl", b.convert("bitcast", biased, "i32"), kMantissaBits);
  return b.binary("fmul", mantissa, b.convert("bitcast", power, "float"));
}

/// x - whole · ln 2, by Cody and Waite's reduction: the first part of ln 2 is so short that its multiples are
/// exact.
Reg minus_ln2_times(Builder& b, const Reg& x, const Reg& whole) {
  constexpr double kLn2High = 0x1.62E4p-1;
  const Reg rest = b.intrinsic("fmuladd", {whole, real(x.type, -kLn2High), x});
  return b.intrinsic("fmuladd", {whole, real(x.type, kLn2High - std::numbers::ln2), rest});
}

/// The coefficients of eˣ from that of x^`first` on.
std::vector<double> exponential_series(int first, int last) {
  std::vector<double> coefficients;
  double factorial = 1;
  for (int n = 0; n <= last; factorial *= ++n) {
    if (n >= first) coefficients.push_back(1 / factorial);
  }
  return coefficients;
}

/// The natural logarithm of an f64 that is not subnormal, in the manner of `log2`.
Reg wide_log(Builder& b, const Reg& x) {
  const auto number = [&](double value) { return real(x.type, value); };
  const Reg bits = b.convert("bitcast", x, "i64");
  const Reg exponent = b.binary(
      "ashr", b.binary("sub", bits, std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)), kWideMantissaBits);
  const Reg m =
      b.convert("bitcast", b.binary("sub", bits, b.binary("shl", exponent, kWideMantissaBits)), "double");
  const Reg above_one = b.binary("fsub", m, number(1));
  const Reg s = b.binary("fdiv", above_one, b.binary("fadd", m, number(1)));
  const Reg series =
      polynomial(b, b.binary("fmul", s, s), {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13});
  const Reg whole = b.convert("sitofp", b.convert("trunc", exponent, "i32"), "double");
  Reg result = b.intrinsic("fmuladd", {s, series, b.binary("fmul", whole, number(std::numbers::ln2))});
  const auto replace = [&](const char* predicate, double limit, double value) {
    result = b.select(b.compare(predicate, x, number(limit)), number(value), result);
  };
  replace("fcmp oeq", kInfinity, kInfinity);
  replace("fcmp oeq", 0, -kInfinity);
  replace("fcmp ult", 0, kNan);
  return result;
}

/// eˣ of an f64, as an f32.
Reg narrow_exp(Builder& b, const Reg& x) {
  const auto number = [&](double value) { return real(x.type, value); };
  constexpr double kBiasedRounder = kRounder + 1023;
  const Reg limited = clamp(b, x, -120, 100);
  const Reg biased = b.intrinsic("fmuladd", {limited, number(std::numbers::log2e), number(kBiasedRounder)});
  const Reg rest = b.intrinsic(
      "fmuladd", {b.binary("fsub", biased, number(kBiasedRounder)), number(-std::numbers::ln2), limited});
  const Reg power =
      b.convert("bitcast", b.binary("shl", b.convert("bitcast", biased, "i64"), kWideMantissaBits), "double");
  return b.convert("fptrunc", b.binary("fmul", polynomial(b, rest, exponential_series(0, 9)), power),
                   "float");
}

}  // namespace

Reg exp2(Builder& b, const Reg& x) {
  const Reg limited = clamp(b, x, -kExponentBias, kExponentBias + 1);
  const Reg whole = b.intrinsic("floor", {limited});
  return power_of_two(b, whole, b.binary("fsub", limited, whole));
}

Reg exp(Builder& b, const Reg& x) {
  const auto number = [&](double value) { return real(x.type, value); };
  const Reg limited = clamp(b, x, -88, 89);
  const Reg whole = b.intrinsic("floor", {b.binary("fmul", limited, number(std::numbers::log2e))});
  const Reg rest = minus_ln2_times(b, limited, whole);
  return power_of_two(b, whole, b.binary("fmul", rest, number(std::numbers::log2e)));
}

Reg log2(Builder& b, const Reg& x) {
  // x = 2^exponent · m, with m between √½ and √2.
  const Reg bits = b.convert("bitcast", x, "i32");
  const auto root_half = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Reg exponent = b.binary("ashr", b.binary("sub", bits, root_half), kMantissaBits);
  const Reg m =
      b.convert("bitcast", b.binary("sub", bits, b.binary("shl", exponent, kMantissaBits)), "float");

  // ln m = 2 · (s + s³/3 + s⁵/5 + ...), where s = (m - 1) / (m + 1).
  const Reg one = real(x.type, 1);
  const Reg s = b.binary("fdiv", b.binary("fsub", m, one), b.binary("fadd", m, one));
  constexpr double kScale = 2 * std::numbers::log2e;
  const Reg series =
      polynomial(b, b.binary("fmul", s, s), {kScale, kScale / 3, kScale / 5, kScale / 7, kScale / 9});
  Reg result = b.intrinsic("fmuladd", {s, series, b.convert("sitofp", exponent, "float")});

  const auto replace = [&](const char* predicate, double limit, double value) {
    result = b.select(b.compare(predicate, x, real(x.type, limit)), real(x.type, value), result);
  };
  replace("fcmp oeq", kInfinity, kInfinity);
  replace("fcmp olt", std::numeric_limits<float>::min(), -kInfinity);
  replace("fcmp ult", 0, kNan);
  return result;
}

Reg sine(Builder& b, const Reg& x, int quarter_turns) {
  // x = turns · π/2 + r. In f64, r stays accurate for the large angles of rotary embeddings.
  const Reg wide = b.convert("fpext", x, "double");
  const auto number = [&](double value) { return real(wide.type, value); };
  constexpr double kHalfPiRemainder = 6.123233995736766e-17;
  const Reg shifted = b.intrinsic("fmuladd", {wide, number(2 * std::numbers::inv_pi), number(kRounder)});
  const Reg turns = b.binary("fsub", shifted, number(kRounder));
  Reg r = b.intrinsic("fmuladd", {turns, number(-std::numbers::pi / 2), wide});
  r = b.intrinsic("fmuladd", {turns, number(-kHalfPiRemainder), r});
  r = clamp(b, b.convert("fptrunc", r, "float"), -1, 1);

  const Reg square = b.binary("fmul", r, r);
  const Reg sin =
      b.binary("fmul", r, polynomial(b, square, {1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880}));
  const Reg cos = polynomial(b, square, {1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800});

  const Reg quadrant =
      b.binary("add", b.convert("trunc", b.convert("bitcast", shifted, "i64"), "i32"), quarter_turns);
  const Reg magnitude = b.convert("bitcast", b.select(b.convert("trunc", quadrant, "i1"), cos, sin), "i32");
  const Reg sign = b.binary("shl", b.binary("and", quadrant, 2), 30);
  return b.convert("bitcast", b.binary("xor", magnitude, sign), "float");
}

Reg expm1(Builder& b, const Reg& x) {
  // With x = n · ln 2 + r it is 2ⁿ · (eʳ - 1) + (2ⁿ - 1). Half of that is computed, since n may be 128.
  const auto number = [&](double value) { return real(x.type, value); };
  constexpr double kBiasedRounder = 0x1.8p23 + kExponentBias - 1;
  const Reg limited = clamp(b, x, -30, 89);
  const Reg biased = b.intrinsic("fmuladd", {limited, number(std::numbers::log2e), number(kBiasedRounder)});
  const Reg r = minus_ln2_times(b, limited, b.binary("fsub", biased, number(kBiasedRounder)));
  const Reg square = b.binary("fmul", r, r);
  const Reg near_zero = b.intrinsic("fmuladd", {square, polynomial(b, r, exponential_series(2, 8)), r});
  const Reg half_power =
      b.convert("bitcast", b.binary("shl", b.convert("bitcast", biased, "i32"), kMantissaBits), "float");
  const Reg half = b.intrinsic("fmuladd", {half_power, near_zero, b.binary("fsub", half_power, number(0.5))});
  return b.intrinsic("copysign", {b.binary("fadd", half, half), x});
}

Reg tanh(Builder& b, const Reg& x) {
  const Reg magnitude = clamp(b, b.intrinsic("fabs", {x}), 0, 10);
  const Reg e = expm1(b, b.binary("fadd", magnitude, magnitude));
  return b.intrinsic("copysign", {b.binary("fdiv", e, b.binary("fadd", e, real(x.type, 2))), x});
}

Reg erf(Builder& b, const Reg& x) {
  // erf x = 1 - exp(-x · q(x)). The fit of q on [0, 4] is minimax in erf's relative error, which is 4.1e-9.
  const Reg magnitude = clamp(b, b.intrinsic("fabs", {x}), 0, 4);
  const Reg q = polynomial(b, magnitude,
                           {0.12837917, 0.636619382, 0.102777831, -0.0191530643, -0.000160395413,
                            0.00166702689, -0.000632836577, 0.000117641202, -9.25625827e-06});
  // The 1 that q lacks is added last, where it is not rounded.
  const Reg power = b.intrinsic("fmuladd", {magnitude, q, magnitude});
  return b.intrinsic("copysign", {expm1(b, b.emit(x.type, "fneg " + power.typed())), x});
}

Reg log1p(Builder& b, const Reg& x) {
  // From 2^-24 up, 1 + x is exact enough. Below that, x is the result.
  const Reg wide = b.convert("fpext", x, "double");
  const Reg logarithm =
      b.convert("fptrunc", wide_log(b, b.binary("fadd", wide, real(wide.type, 1))), "float");
  return b.select(b.compare("fcmp olt", b.intrinsic("fabs", {x}), real(x.type, 0x1p-24)), x, logarithm);
}

Reg pow(Builder& b, const Reg& base, const Reg& exponent) {
  const auto number = [&](double value) { return real(base.type, value); };
  const auto equals = [&](const Reg& x, double value) { return b.compare("fcmp oeq", x, number(value)); };
  const auto is_whole = [&](const Reg& x) { return b.compare("fcmp oeq", x, b.intrinsic("floor", {x})); };
  const Reg magnitude = b.intrinsic("fabs", {base});
  const Reg logarithm = wide_log(b, b.convert("fpext", magnitude, "double"));
  // A finite exponent this large has the same effect, and gives 0 with the logarithm of 1.
  const Reg finite = b.convert("fpext", clamp(b, exponent, -0x1p100, 0x1p100), "double");
  Reg result = narrow_exp(b, b.binary("fmul", logarithm, finite));

  const Reg whole = is_whole(exponent);
  const Reg odd =
      b.binary("xor", whole, b.binary("and", whole, is_whole(b.binary("fmul", exponent, number(0.5)))));
  result = b.select(odd, b.intrinsic("copysign", {result, base}), result);
  const Reg negative = b.compare("fcmp olt", base, number(0));
  const Reg needs_whole = b.binary("and", negative, b.compare("fcmp one", magnitude, number(kInfinity)));
  result = b.select(needs_whole, b.select(whole, result, number(kNan)), result);
  const Reg is_one = equals(base, 1);
  return b.select(b.binary("or", is_one, equals(exponent, 0)), number(1), result);
}

}  // namespace weft::jit::cpu
