// The shapes in which data sets store conversations: docs/data.md lists them. A fault is a FileError that
// starts with `origin` and names the field.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "weft/train/text/chat/conversation.h"

namespace weft::train::chat {

/// `text` is a JSON object. Where it `asks` for an answer, it need not hold one.
Conversation read_conversation(std::string_view text, const std::string& origin, bool asks = false);

/// The prompt with the chosen answer, and with the rejected one.
std::array<Conversation, 2> read_preference(std::string_view text, const std::string& origin);

}  // namespace weft::train::chat
