// A long text in parts, which threads can encode apart with the same result as the whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/train/text/tokenizer.h"

namespace weft::train {

/// How many bytes on either side of a cut are looked at.
constexpr size_t kCutContext = 256;

/// About that much of the end of `text`, and of its start, in whole characters.
std::string_view context_of(std::string_view text);
std::string_view start_of(std::string_view text);

/// The first place in [from, to) where `text` may be cut: at an edge of white space, with no token across it
/// and none changed by it.
std::optional<size_t> find_cut(const Tokenizer& tokenizer, std::string_view text, size_t from, size_t to);

/// The ids that `text` adds when it follows `context`, with a boundary of tokens between the two.
std::vector<int32_t> encode_after(const Tokenizer& tokenizer, std::string_view context, std::string_view text,
                                  const std::string& origin);

}  // namespace weft::train
