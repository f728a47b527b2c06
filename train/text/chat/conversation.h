#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/train/text/jinja/template.h"

namespace weft::train::chat {

/// What a chat template is given, and what of it is trained on.
struct Conversation {
  /// Mappings with a `role`, as transformers has them.
  jinja::List messages;
  /// For each message. Only an answer can be.
  std::vector<bool> is_trained;
  /// Such as `tools`.
  jinja::Dict variables;
  /// In version 1, the messages that came from `prompt`.
  size_t prompt_size = 0;

  void append(jinja::Value message, bool trains);
  /// A copy with only the first `count` messages.
  [[nodiscard]] Conversation first(size_t count) const;
};

/// Runs the model's template. If `prompts`, that adds the header of an answer. Throws a FileError if the
/// template refuses the conversation.
using Render = std::function<jinja::Output(const Conversation& conversation, bool prompts)>;

/// The text, or nothing if the template refuses the conversation.
std::optional<std::string> try_render(const Render& render, const Conversation& conversation,
                                      bool prompts = false);

/// None if `value` is no mapping or lacks the key.
jinja::Value member(const jinja::Value& value, const std::string& key);
/// A copy of a mapping. None for `replacement` removes the key.
jinja::Value with_member(const jinja::Value& mapping, const std::string& key,
                         const jinja::Value& replacement);

bool has_role(const jinja::Value& message, const char* role);
/// Whether its role is one that published templates know.
bool has_usual_role(const jinja::Value& message);
inline bool is_answer(const jinja::Value& message) { return has_role(message, "assistant"); }
/// Empty if it makes none.
jinja::List tool_calls_of(const jinja::Value& message);
/// What has the `name`: a call's or a tool's `function`, or else the call or the tool itself.
jinja::Value function_of(const jinja::Value& call);
/// The string under `key`, without the white space around it that templates trim, or "".
std::string trimmed_member(const jinja::Value& message, const std::string& key);

}  // namespace weft::train::chat
