// Templates differ in the forms of a message that they take, and print nothing for the others without a word.
// These functions find out by rendering a conversation again with one thing changed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/train/data/findings.h"
#include "weft/train/text/chat/conversation.h"

namespace weft::train::chat {

/// Gives the messages the forms that the template takes, and renders them. A form that works is kept, so the
/// text is that of transformers wherever that is right. Else text parts are joined, arguments in a JSON
/// string are parsed, and missing content becomes empty.
jinja::Output fit_and_render(Conversation& conversation, const Render& render, bool prompts,
                             const std::string& origin);

/// What `output` lacks of the conversation. An answer of which nothing is left is no longer trained on.
std::vector<Finding> find_omissions(Conversation& conversation, const jinja::Output& output,
                                    const Render& render);

/// What the template writes when a tool replies to the last message, if it only appends.
std::optional<std::string> reply_of_a_tool(const Conversation& conversation, const std::string& text,
                                           const Render& render);

}  // namespace weft::train::chat
