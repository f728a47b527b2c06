// Finding the assistant's answers in the text that a template wrote.
//
// Few templates mark them with {% generation %}. Most loop over the messages, and the interpreter records
// what each iteration wrote: that is the message's turn. Where there is no such loop, the turn is what
// the text gains when the conversation grows by the message. An answer is its turn without the header that
// the template gives the model when it asks for an answer.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/train/text/chat/conversation.h"

namespace weft::train::chat {

using Span = jinja::Output::Span;

/// For each message, its answer. There is none for other roles, nor for an answer that cannot be found.
std::vector<std::optional<Span>> find_answers(const Conversation& conversation, const jinja::Output& output,
                                              const Render& render);

/// For each message, the most that one iteration of a loop wrote for it.
std::vector<std::optional<Span>> loop_turns(const Conversation& conversation, const jinja::Output& output);

/// What the template adds to the first question when it asks for an answer.
std::string answer_header(const Conversation& conversation, const Render& render);

/// Where the answer starts in `turn`: after `header`, or if that is empty, at `content`.
size_t answer_start(std::string_view turn, std::string_view header, std::string_view content);

/// Where `words` first come from `from` on, and if possible not as a part of another word.
size_t find_words(std::string_view text, std::string_view words, size_t from);

}  // namespace weft::train::chat
