// From an answer's place in a text to its tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/train/text/chat/answers.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train::chat {

/// Where some tokens begin and end.
using TokenSpan = std::pair<int64_t, int64_t>;

/// `ids` encode `text`, and `spans` lie in order. A token that lies partly in a span belongs to it.
std::vector<TokenSpan> tokens_of(std::span<const Span> spans, const Tokenizer& tokenizer,
                                 std::string_view text, std::span<const int32_t> ids);

/// Whether a token is white space that ends nothing.
bool is_blank(const Tokenizer& tokenizer, int32_t id);

/// Moves the end of `answer` to just after the token that ends it. That is its last but for white space, or
/// else the marker that starts the next turn. False if the ids end without such a token.
bool end_at_stop_token(TokenSpan& answer, const Tokenizer& tokenizer, std::optional<int32_t> end_token,
                       std::span<const int32_t> ids);

}  // namespace weft::train::chat
