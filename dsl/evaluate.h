// The meaning of the elementwise operations, one element at a time.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "weft/dsl/ir.h"

namespace weft::ir {

/// One element of any type: an integer's or a boolean's value, or for every float type the bits of
/// its value as an f32.
using Word = int64_t;

inline Word to_word(float value) { return std::bit_cast<uint32_t>(value); }
inline float to_float(Word word) { return std::bit_cast<float>(static_cast<uint32_t>(word)); }

/// Applies an elementwise operation. `operand_type` is the type of its last operand.
///
/// Integers wrap, and divide as in C++. Division by zero, a shift by the width or more and a cast of
/// a float beyond the integer's range give some value and never trap. `min` and `max` pass over a NaN.
/// Back ends may fuse a multiplication with an addition. Their transcendental functions, `rsqrt` and
/// `reciprocal` are within the bounds of docs/language.md, and may flush subnormals to zero.
Word evaluate(OpKind kind, DType operand_type, DType result_type, Word a, Word b = 0, Word c = 0);

/// What an atomic operation leaves in an element.
Word updated(Update update, DType dtype, Word old, Word operand, Word expected);

/// The lowest and the highest value of an integer type.
std::pair<Word, Word> integer_range(DType dtype);

/// An element's bits as memory holds them.
uint64_t to_storage(Word word, DType dtype);

/// Reads and writes an element in its storage format.
Word read_element(const void* address, DType dtype);
void write_element(void* address, DType dtype, Word word);

}  // namespace weft::ir
