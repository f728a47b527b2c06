#include "weft/train/text/chat/conversation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/train/text/jinja/builtins.h"

namespace weft::train::chat {

using jinja::Value;

void Conversation::append(Value message, bool trains) {
  is_trained.push_back(trains && is_answer(message));
  messages.push_back(std::move(message));
}

Conversation Conversation::first(size_t count) const {
  Conversation start = *this;
  start.messages.resize(count);
  start.is_trained.resize(count);
  return start;
}

std::optional<std::string> try_render(const Render& render, const Conversation& conversation, bool prompts) {
  try {
    return render(conversation, prompts).text;
  } catch (const FileError&) {
    return std::nullopt;
  }
}

Value member(const Value& value, const std::string& key) {
  const Value* found = value.is(Value::Kind::dict) ? jinja::find(value.dict(), key) : nullptr;
  return found == nullptr ? Value() : *found;
}

Value with_member(const Value& mapping, const std::string& key, const Value& replacement) {
  jinja::Dict members = mapping.dict();
  if (replacement.is(Value::Kind::none)) {
    std::erase_if(members, [&](const auto& pair) { return pair.first == key; });
  } else {
    jinja::assign(members, key, replacement);
  }
  return members;
}

bool has_role(const Value& message, const char* role) { return member(message, "role") == std::string(role); }

bool has_usual_role(const Value& message) {
  constexpr std::array kRoles = {"system",   "developer", "user",        "assistant",  "tool",
                                 "function", "ipython",   "environment", "observation"};
  return std::ranges::any_of(kRoles, [&](const char* role) { return has_role(message, role); });
}

jinja::List tool_calls_of(const Value& message) {
  const Value calls = member(message, "tool_calls");
  return calls.is(Value::Kind::list) ? calls.list() : jinja::List();
}

Value function_of(const Value& call) {
  const Value function = member(call, "function");
  return function.is(Value::Kind::dict) ? function : call;
}

std::string trimmed_member(const Value& message, const std::string& key) {
  const Value text = member(message, key);
  return text.is(Value::Kind::string) ? std::string(jinja::strip(text.string())) : "";
}

}  // namespace weft::train::chat
