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

}  // namespace

Reg exp2(Builder& b, const Reg& x) {
  const Reg limited = clamp(b, x, -kExponentBias, kExponentBias + 1);
  const Reg whole = b.intrinsic("floor", {limited});
  return power_of_two(b, whole, b.binary("fsub", limited, whole));
}

Reg exp(Builder& b, const Reg& x) {
  // Cody and Waite's reduction: the first part of ln 2 is so short that its multiples are exact.
  constexpr double kLn2High = 0x1.62E4p-1;
  const auto number = [&](double value) { return real(x.type, value); };
  const Reg limited = clamp(b, x, -88, 89);
  const Reg whole = b.intrinsic("floor", {b.binary("fmul", limited, number(std::numbers::log2e))});
  Reg rest = b.intrinsic("fmuladd", {whole, number(-kLn2High), limited});
  rest = b.intrinsic("fmuladd", {whole, number(kLn2High - std::numbers::ln2), rest});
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
  replace("fcmp ult", 0, std::numeric_limits<double>::quiet_NaN());
  return result;
}

Reg sine(Builder& b, const Reg& x, int quarter_turns) {
  // x = turns · π/2 + r. In f64, r stays accurate for the large angles of rotary embeddings.
  const Reg wide = b.convert("fpext", x, "double");
  const auto number = [&](double value) { return real(wide.type, value); };
  constexpr double kRounder = 0x1.8p52;  // A sum with it holds the nearest integer in its low bits.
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

}  // namespace weft::jit::cpu
