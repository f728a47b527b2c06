#include "weft/train/text/chat/probes.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/train/text/chat/answers.h"
#include "weft/train/text/jinja/builtins.h"
#include "weft/train/text/jinja/json.h"

namespace weft::train::chat {
namespace {

using jinja::List;
using jinja::Value;
using Kind = Value::Kind;

/// A word that no template or record holds, and another for each `index`.
std::string sentinel(size_t index) { return absl::StrCat("weftprobe", index, "x"); }

bool is_text_part(const Value& part) {
  const Value type = member(part, "type");
  return part.is(Kind::string) ||
         (member(part, "text").is(Kind::string) && (type.is(Kind::none) || type.text().ends_with("text")));
}

bool has_text_parts(const Value& message) {
  const Value content = member(message, "content");
  return content.is(Kind::list) && std::ranges::all_of(content.list(), is_text_part);
}

/// Whether the template prints the text of each part, and not the part as an object.
bool takes_text_parts(Conversation probe, const Render& render) {
  size_t count = 0;
  for (Value& message : probe.messages) {
    if (!has_text_parts(message)) continue;
    List parts = member(message, "content").list();
    if (parts.empty()) return false;
    for (Value& part : parts)
      part = part.is(Kind::string) ? sentinel(count++) : with_member(part, "text", sentinel(count++));
    message = with_member(message, "content", parts);
  }
  const std::string text = try_render(render, probe).value_or("");
  while (count-- > 0) {
    const std::string word = sentinel(count);
    if (!absl::StrContains(text, word) || absl::StrContains(text, "'" + word + "'") ||
        absl::StrContains(text, '"' + word + '"'))
      return false;
  }
  return true;
}

Conversation with_joined_parts(Conversation conversation) {
  for (Value& message : conversation.messages) {
    if (!has_text_parts(message)) continue;
    std::string text;
    for (const Value& part : member(message, "content").elements())
      text += (part.is(Kind::string) ? part : member(part, "text")).string();
    message = with_member(message, "content", text);
  }
  return conversation;
}

bool has_string_arguments(const Value& call) {
  return member(function_of(call), "arguments").is(Kind::string);
}

bool calls_with_string_arguments(const Value& message) {
  return std::ranges::any_of(tool_calls_of(message), has_string_arguments);
}

/// Replaces the `arguments` that are strings by what `convert` makes of them.
Conversation with_arguments(Conversation conversation,
                            const std::function<Value(const std::string&)>& convert) {
  for (Value& message : conversation.messages) {
    if (!calls_with_string_arguments(message)) continue;
    List calls = tool_calls_of(message);
    for (Value& call : calls) {
      if (!has_string_arguments(call)) continue;
      const Value function = function_of(call);
      const Value changed =
          with_member(function, "arguments", convert(member(function, "arguments").string()));
      call = member(call, "function").is(Kind::dict) ? with_member(call, "function", changed) : changed;
    }
    message = with_member(message, "tool_calls", calls);
  }
  return conversation;
}

bool lacks_content(const Value& message) { return member(message, "content").is(Kind::none); }

Conversation with_empty_content(Conversation conversation) {
  for (Value& message : conversation.messages) {
    if (lacks_content(message)) message = with_member(message, "content", std::string());
  }
  return conversation;
}

/// Whether the template prints such a string as it is, with no quotes or escapes added.
bool takes_string_arguments(const Conversation& conversation, const Render& render) {
  std::string arguments = absl::StrCat("{\"", sentinel(0), "\":1}");
  const Conversation probe = with_arguments(conversation, [&](const std::string&) { return arguments; });
  return absl::StrContains(try_render(render, probe).value_or(""), arguments);
}

Value parse_arguments(const std::string& text, const std::string& origin) {
  if (jinja::strip(text).empty()) return jinja::Dict();
  static_cast<void>(nn::Json::parse(text, origin + ": a tool call's arguments"));
  return jinja::from_json(text);
}

/// A template that knows only strings would have Python's spelling of the list trained on.
void refuse_printed_lists(const Conversation& conversation, const std::string& text,
                          const std::string& origin) {
  for (const Value& message : conversation.messages) {
    const Value content = member(message, "content");
    if (content.is(Kind::list) && content.is_true() && absl::StrContains(text, content.text()))
      throw FileError(
          origin + ": a message's content has parts that are no text, and the chat template takes only text");
  }
}

/// Finds what a template leaves out of one conversation.
class OmissionFinder {
 public:
  OmissionFinder(const Conversation& conversation, const jinja::Output& output, const Render& render)
      : conversation_(&conversation),
        text_(output.text),
        turns_(loop_turns(conversation, output)),
        render_(&render) {}

  [[nodiscard]] bool omits_content(size_t index) const {
    const Value& message = conversation_->messages[index];
    const std::string content = trimmed_member(message, "content");
    return !content.empty() && !shows(index, content) &&
           ignores(index, with_member(message, "content", content + sentinel(0)));
  }

  /// Whether it leaves out the calls after the first `count`. Some templates print only one.
  [[nodiscard]] bool omits_tool_calls(size_t index, size_t count) const {
    const Value& message = conversation_->messages[index];
    List calls = tool_calls_of(message);
    calls.resize(count);
    return ignores(index, with_member(message, "tool_calls", calls.empty() ? Value() : calls));
  }

  [[nodiscard]] bool omits_reasoning(size_t index) const {
    const std::string reasoning = trimmed_member(conversation_->messages[index], "reasoning_content");
    return !reasoning.empty() && text_.find(reasoning) == std::string_view::npos;
  }

  [[nodiscard]] bool omits_tools() const {
    Conversation probe = *conversation_;
    const auto is_tool_list = [](const auto& variable) {
      return variable.first == "tools" && variable.second.is_true();
    };
    return std::erase_if(probe.variables, is_tool_list) > 0 && try_render(*render_, probe) == text_;
  }

 private:
  /// A look that saves most messages their rendering. Short words may be anywhere by chance.
  [[nodiscard]] bool shows(size_t index, const std::string& words) const {
    constexpr size_t kTellingSize = 16;
    const std::optional<Span> turn = turns_[index];
    if (turn) return text_.substr(turn->begin, turn->end - turn->begin).find(words) != std::string_view::npos;
    return words.size() >= kTellingSize && text_.find(words) != std::string_view::npos;
  }

  [[nodiscard]] bool ignores(size_t index, const Value& changed) const {
    Conversation probe = *conversation_;
    probe.messages[index] = changed;
    return try_render(*render_, probe) == text_;
  }

  const Conversation* conversation_;
  std::string_view text_;
  std::vector<std::optional<Span>> turns_;
  const Render* render_;
};

}  // namespace

jinja::Output fit_and_render(Conversation& conversation, const Render& render, bool prompts,
                             const std::string& origin) {
  const auto any = [&](bool (*holds)(const Value&)) {
    return std::ranges::any_of(conversation.messages, holds);
  };
  // A probe for one form must not fail on another.
  if (any(calls_with_string_arguments) &&
      !takes_string_arguments(with_empty_content(with_joined_parts(conversation)), render))
    conversation =
        with_arguments(conversation, [&](const std::string& text) { return parse_arguments(text, origin); });
  if (any(has_text_parts) && !takes_text_parts(with_empty_content(conversation), render))
    conversation = with_joined_parts(conversation);
  if (any(lacks_content) && !try_render(render, conversation))
    conversation = with_empty_content(conversation);
  jinja::Output output = render(conversation, prompts);
  refuse_printed_lists(conversation, output.text, origin);
  return output;
}

std::vector<Finding> find_omissions(Conversation& conversation, const jinja::Output& output,
                                    const Render& render) {
  const OmissionFinder finder(conversation, output, render);
  std::set<Finding> found;
  const size_t count = conversation.messages.size();
  for (size_t index = 0; index < count; ++index) {
    const bool omits_content = finder.omits_content(index);
    const size_t calls = tool_calls_of(conversation.messages[index]).size();
    const bool omits_call = calls > 0 && finder.omits_tool_calls(index, calls - 1);
    if (omits_content) found.insert(Finding::omitted_message);
    if (omits_call) found.insert(Finding::omitted_tool_call);
    if (!omits_content && !omits_call) continue;
    const bool keeps_content = !omits_content && member(conversation.messages[index], "content").is_true();
    const bool keeps_call = calls > 0 && !finder.omits_tool_calls(index, 0);
    if (!keeps_content && !keeps_call) conversation.is_trained[index] = false;
  }
  // Most templates leave out earlier reasoning on purpose.
  if (conversation.is_trained.back() && finder.omits_reasoning(count - 1))
    found.insert(Finding::omitted_reasoning);
  if (finder.omits_tools()) found.insert(Finding::omitted_tools);
  return {found.begin(), found.end()};
}

std::optional<std::string> reply_of_a_tool(const Conversation& conversation, const std::string& text,
                                           const Render& render) {
  Conversation probe = conversation;
  probe.append(jinja::Dict{{"role", std::string("tool")}, {"content", sentinel(0)}}, /*trains=*/false);
  const std::optional<std::string> longer = try_render(render, probe);
  if (!longer || !longer->starts_with(text)) return std::nullopt;
  return longer->substr(text.size());
}

}  // namespace weft::train::chat
