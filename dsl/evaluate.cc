#include "weft/dsl/evaluate.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "weft/dsl/error.h"
#include "weft/dsl/fp8.h"

namespace weft::ir {
namespace {

/// Keeps as many low bits as the type has.
Word wrap(uint64_t value, DType dtype) {
  if (dtype == boolean) return static_cast<Word>(value & 1);
  const int spare = 64 - info(dtype).bits;
  return is_signed(dtype) ? static_cast<Word>(value << spare) >> spare
                          : static_cast<Word>(value << spare >> spare);
}

Word from_storage(uint64_t bits, DType dtype) {
  if (is_half(dtype)) return to_word(from_half_bits(static_cast<uint16_t>(bits), dtype));
  if (is_fp8(dtype)) return to_word(from_fp8_bits(static_cast<uint8_t>(bits), dtype));
  return wrap(bits, dtype);
}

Word cast(Word word, DType from, DType to) {
  if (from == to) return word;
  if (to == boolean) return static_cast<Word>(is_float(from) ? to_float(word) != 0 : word != 0);
  if (is_float(to)) {
    const float value = is_float(from) ? to_float(word) : static_cast<float>(word);
    return is_fp8(to) ? to_word(round_to_fp8(value, to)) : from_storage(to_storage(to_word(value), to), to);
  }
  if (!is_float(from)) return wrap(word, to);
  const float value = to_float(word);
  const auto [lowest, highest] = integer_range(to);
  if (std::isnan(value)) return 0;
  if (value <= static_cast<float>(lowest)) return lowest;
  return value >= static_cast<float>(highest) ? highest : static_cast<Word>(value);
}

template <class T>
bool compare(OpKind kind, T a, T b) {
  switch (kind) {
    case OpKind::eq: return a == b;
    case OpKind::ne: return a != b;
    case OpKind::lt: return a < b;
    case OpKind::le: return a <= b;
    default: throw InternalError("evaluate: not a comparison");
  }
}

float float_arithmetic(OpKind kind, float a, float b, float c) {
  switch (kind) {
    case OpKind::neg: return -a;
    case OpKind::abs: return std::abs(a);
    case OpKind::floor: return std::floor(a);
    case OpKind::sqrt: return std::sqrt(a);
    case OpKind::rsqrt: return 1 / std::sqrt(a);
    case OpKind::reciprocal: return 1 / a;
    case OpKind::exp: return std::exp(a);
    case OpKind::exp2: return std::exp2(a);
    case OpKind::log2: return std::log2(a);
    case OpKind::sin: return std::sin(a);
    case OpKind::cos: return std::cos(a);
    case OpKind::tanh: return std::tanh(a);
    case OpKind::erf: return std::erf(a);
    case OpKind::log1p: return std::log1p(a);
    case OpKind::expm1: return std::expm1(a);
    case OpKind::round: return std::rint(a);
    case OpKind::pow: return std::pow(a, b);
    case OpKind::fma: return std::fma(a, b, c);
    case OpKind::add: return a + b;
    case OpKind::sub: return a - b;
    case OpKind::mul: return a * b;
    case OpKind::div: return a / b;
    case OpKind::min: return std::fmin(a, b);
    case OpKind::max: return std::fmax(a, b);
    default: throw InternalError("evaluate: not an operation on floats");
  }
}

uint64_t integer_arithmetic(OpKind kind, int64_t a, int64_t b) {
  const auto left = static_cast<uint64_t>(a);
  const auto right = static_cast<uint64_t>(b);
  switch (kind) {
    case OpKind::neg: return -left;
    case OpKind::abs: return a < 0 ? -left : left;
    case OpKind::add: return left + right;
    case OpKind::sub: return left - right;
    case OpKind::mul: return left * right;
    case OpKind::div: return b == 0 || b == -1 ? left * right : a / b;
    case OpKind::rem: return b == 0 || b == -1 ? 0 : a % b;
    case OpKind::min: return std::min(a, b);
    case OpKind::max: return std::max(a, b);
    case OpKind::bit_and: return left & right;
    case OpKind::bit_or: return left | right;
    case OpKind::bit_xor: return left ^ right;
    case OpKind::shl: return left << (right & 63);
    case OpKind::shr: return a >> (right & 63);
    default: throw InternalError("evaluate: not an operation on integers");
  }
}

}  // namespace

Word evaluate(OpKind kind, DType operand_type, DType result_type, Word a, Word b, Word c) {
  if (kind == OpKind::select) return a != 0 ? b : c;
  if (kind == OpKind::cast) return cast(a, operand_type, result_type);
  if (kind == OpKind::bitcast) return from_storage(to_storage(a, operand_type), result_type);
  const bool floats = is_float(operand_type);
  if (is_comparison(kind)) {
    return static_cast<Word>(floats ? compare(kind, to_float(a), to_float(b)) : compare(kind, a, b));
  }
  return floats ? to_word(float_arithmetic(kind, to_float(a), to_float(b), to_float(c)))
                : wrap(integer_arithmetic(kind, a, b), result_type);
}

Word updated(Update update, DType dtype, Word old, Word operand, Word expected) {
  if (const std::optional<OpKind> combiner = combiner_of(update)) {
    const DType wide = is_float(dtype) ? f32 : dtype;
    return cast(evaluate(*combiner, wide, wide, old, operand), wide, dtype);
  }
  return update == Update::exchange || old == expected ? operand : old;
}

std::pair<Word, Word> integer_range(DType dtype) {
  const Word lowest = is_signed(dtype) ? wrap(uint64_t{1} << (info(dtype).bits - 1), dtype) : 0;
  return {lowest, wrap(static_cast<uint64_t>(lowest) - 1, dtype)};
}

uint64_t to_storage(Word word, DType dtype) {
  if (is_half(dtype)) return to_half_bits(to_float(word), dtype);
  return is_fp8(dtype) ? to_fp8_bits(to_float(word), dtype) : static_cast<uint64_t>(word);
}

static_assert(std::endian::native == std::endian::little);

Word read_element(const void* address, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(dtype));
  return from_storage(bits, dtype);
}

void write_element(void* address, DType dtype, Word word) {
  const uint64_t bits = to_storage(word, dtype);
  std::memcpy(address, &bits, size_of(dtype));
}

}  // namespace weft::ir
