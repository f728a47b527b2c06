#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::train::utf8 {

/// Whether `byte` is not the first of its character.
constexpr bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

/// Where the first byte that is part of no valid character lies, or npos.
size_t find_invalid(std::string_view text);

/// The bytes of the character at either end of `text`; none if that is empty.
std::string_view first(std::string_view text);
std::string_view last(std::string_view text);

/// The code point of one character, or U+FFFD if it is not valid.
char32_t decode(std::string_view character);
std::string encode(char32_t code);

/// Unicode's White_Space.
bool is_space(std::string_view character);

/// Removes from `bytes` all but a last character that more bytes could finish, and gives them as valid
/// UTF-8, with U+FFFD for those that are no character.
std::string take_whole(std::string& bytes);

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

}  // namespace weft::train::utf8
