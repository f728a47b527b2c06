#include "weft/train/text/chat/version_1.h"

#include <algorithm>

#include "weft/nn/io/json.h"
#include "weft/train/text/jinja/builtins.h"
#include "weft/train/text/jinja/json.h"

namespace weft::train::chat::version_1 {
namespace {

void check_messages(const nn::Json& messages) {
  if (messages.items().empty()) messages.refuse("needs at least one message");
  for (const nn::Json& message : messages.items()) {
    const std::string role = message["role"].string();
    if (role == "gpt" || role == "model" || role == "bot" || role == "Assistant")
      message["role"].refuse("but this run trains on the turns whose role is \"assistant\"");
    const nn::Json content = message["content"];
    if (!content.is_string() && !content.is_array() &&
        (content.present() || !message["tool_calls"].present()))
      content.refuse("needs to be a string");
  }
}

/// The `generation` blocks, without those of a prompt's answers.
std::vector<Span> marked_answers(const Conversation& conversation, const std::vector<Span>& blocks) {
  if (conversation.prompt_size == 0) return blocks;
  const auto trained = std::ranges::count(conversation.is_trained, true);
  return {blocks.end() - std::min(trained, std::ssize(blocks)), blocks.end()};
}

}  // namespace

Conversation read_conversation(std::string_view text, const std::string& origin) {
  const nn::Json checked = nn::Json::parse(text, origin);
  const jinja::Value fields = jinja::from_json(text);
  Conversation conversation;
  for (const char* name :
       checked["messages"].present() ? std::vector{"messages"} : std::vector{"prompt", "completion"}) {
    check_messages(checked[name]);
    conversation.prompt_size = conversation.messages.size();
    for (const jinja::Value& message : member(fields, name).elements())
      conversation.append(message, /*trains=*/name != std::string_view("prompt"));
  }
  if (const nn::Json more = checked["chat_template_kwargs"]; more.present() && !more.keys().empty())
    conversation.variables = member(fields, "chat_template_kwargs").dict();
  for (const char* name : {"tools", "documents"}) {
    if (!checked[name].present()) continue;
    if (!checked[name].is_array()) checked[name].refuse("needs to be a list");
    conversation.variables.emplace_back(name, member(fields, name));
  }
  return conversation;
}

std::vector<Span> find_answers(const Conversation& conversation, const jinja::Output& output,
                               const Render& render) {
  if (!output.generated.empty()) return marked_answers(conversation, output.generated);
  const std::string header = answer_header(conversation, render);
  const std::vector<std::optional<Span>> turns = loop_turns(conversation, output);
  const bool has_turns = std::ranges::any_of(turns, [](const auto& turn) { return turn.has_value(); });
  const std::string_view text = output.text;
  std::vector<Span> answers;
  size_t passed = 0;
  for (size_t index = 0; index < turns.size(); ++index) {
    const std::string content = member(conversation.messages[index], "content").text();
    const std::string_view said = jinja::strip(content);
    Span span = turns[index].value_or(Span{passed, passed});
    if (turns[index]) {
      span.begin += answer_start(text.substr(span.begin, span.end - span.begin), header, said);
    } else if (!has_turns || is_answer(conversation.messages[index])) {
      if (const size_t at = find_words(text, said, passed); at != std::string_view::npos)
        span = {at, at + said.size()};
    }
    if (span.begin < passed || span.begin == span.end) continue;
    passed = span.end;
    if (conversation.is_trained[index]) answers.push_back(span);
  }
  return answers;
}

}  // namespace weft::train::chat::version_1
