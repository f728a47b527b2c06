// Conversations by version 1 of the encoding. A run that began with it resumes with it, so these functions
// keep their faults: they ignore what a record says beside its messages, and miss answers that no loop
// writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/train/text/chat/answers.h"

namespace weft::train::chat::version_1 {

Conversation read_conversation(std::string_view text, const std::string& origin);

/// Those to train on.
std::vector<Span> find_answers(const Conversation& conversation, const jinja::Output& output,
                               const Render& render);

}  // namespace weft::train::chat::version_1
