// The two ways in which tokenizer.json spells bytes as text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::train {

/// The bytes of a token in GPT-2's alphabet, where each is a printable character, as "Ġ" is a space.
std::optional<std::string> from_byte_level(std::string_view token);

/// The token that a BPE with byte fallback has for `byte`, as "<0x0A>".
std::string fallback_token(uint8_t byte);

}  // namespace weft::train
