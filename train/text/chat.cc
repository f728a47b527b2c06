#include "weft/train/text/chat.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <map>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/train/text/cuts.h"
#include "weft/train/text/jinja/builtins.h"
#include "weft/train/text/jinja/json.h"
#include "weft/train/text/jinja/template.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

using jinja::Value;
using Span = jinja::Output::Span;

constexpr std::array kSpecialTokens = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

struct Source {
  std::string text;
  std::string name;
};

Source find_template(const nn::Path& folder, const nn::Json& config) {
  std::error_code missing;
  if (const nn::Path file = folder / "chat_template.jinja"; !folder.empty() && exists(file, missing))
    return {nn::read_text(file), file.string()};
  nn::Json field = config["chat_template"];
  for (const nn::Json& named : field.is_array() ? field.items() : std::vector<nn::Json>()) {
    if (named["name"].string() == "default") field = named["template"];
  }
  if (!field.present()) {
    throw FileError(
        "a conversation needs a chat template, and the tokenizer has none: put one beside its "
        "tokenizer.json as chat_template.jinja, or use the model's instruct version");
  }
  return {field.string(), "the chat_template of " + (folder / "tokenizer_config.json").string()};
}

Value member(const Value& dict, const std::string& key) {
  const Value* found = jinja::find(dict.dict(), key);
  return found == nullptr ? Value() : *found;
}

bool is_answer(const Value& message) { return member(message, "role") == std::string("assistant"); }

/// Templates print what they are given, so a fault here would be trained on.
void check_messages(const nn::Json& messages) {
  if (messages.items().empty()) messages.refuse("needs at least one message");
  for (const nn::Json& message : messages.items()) {
    const std::string role = message["role"].string();
    if (role == "gpt" || role == "model" || role == "bot" || role == "Assistant")
      message["role"].refuse("but Weft trains on the turns whose role is \"assistant\"");
    const nn::Json content = message["content"];
    if (!content.is_string() && !content.is_array() &&
        (content.present() || !message["tool_calls"].present()))
      content.refuse("needs to be a string");
  }
}

struct Conversation {
  jinja::List messages;
  /// Those before it are the prompt's.
  size_t first_trained = 0;
  /// What else the row gives the template.
  jinja::Dict variables;

  [[nodiscard]] size_t trained_answers() const {
    return std::count_if(messages.begin() + first_trained, messages.end(), is_answer);
  }
};

Conversation read_conversation(std::string_view row, const std::string& origin) {
  const nn::Json checked = nn::Json::parse(row, origin);
  const Value fields = jinja::from_json(row);
  Conversation conversation;
  for (const char* name :
       checked["messages"].present() ? std::vector{"messages"} : std::vector{"prompt", "completion"}) {
    check_messages(checked[name]);
    conversation.first_trained = conversation.messages.size();
    std::ranges::copy(member(fields, name).list(), std::back_inserter(conversation.messages));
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

/// The `generation` blocks, without those of a prompt's answers.
std::vector<Span> marked_answers(const jinja::Output& output, const Conversation& conversation) {
  const std::vector<Span>& all = output.generated;
  if (conversation.first_trained == 0) return all;
  return {all.end() - std::min(conversation.trained_answers(), all.size()), all.end()};
}

size_t common_prefix(std::string_view a, std::string_view b) {
  auto size = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  while (size > 0 && size < a.size() && utf8::is_continuation(a[size])) --size;
  return size;
}

/// Where `words` first come from `from` on, and if possible not as a part of another word.
size_t find_words(std::string_view text, std::string_view words, size_t from) {
  const auto is_in_word = [&](size_t at) { return at < text.size() && absl::ascii_isalnum(text[at]); };
  const size_t first = text.find(words, from);
  for (size_t at = first; at != std::string_view::npos && !words.empty();
       at = text.find(words, at + words.size())) {
    if (!is_in_word(at - 1) && !is_in_word(at + words.size())) return at;
  }
  return first;
}

/// A header may end in a marker, such as <think>, that a turn lacks or has another in place of.
size_t shared_header(std::string_view turn, std::string_view header) {
  const std::string_view shared = header.substr(0, common_prefix(turn, header));
  const size_t bracket = shared.find_last_of("<>");
  return bracket != std::string_view::npos && shared[bracket] == '<' ? bracket : shared.size();
}

/// Where each answer to train on lies in the text: in what the template's loop wrote for it, after `header`.
/// If that cannot be told, it starts at its content.
std::vector<Span> find_answers(const jinja::Output& output, const Conversation& conversation,
                               std::string_view header) {
  const jinja::List& messages = conversation.messages;
  std::map<const jinja::Dict*, Span> turns;
  for (const auto& [item, span] : output.turns) {
    Span& longest = turns[&item.dict()];
    if (span.end - span.begin > longest.end - longest.begin) longest = span;
  }
  const bool has_turns =
      std::ranges::any_of(messages, [&](const Value& message) { return turns.contains(&message.dict()); });
  const std::string_view text = output.text;
  std::vector<Span> answers;
  size_t passed = 0;
  for (size_t index = 0; index < messages.size(); ++index) {
    const std::string content = member(messages[index], "content").text();
    const std::string_view said = jinja::strip(content);
    Span span{passed, passed};
    if (const auto turn = turns.find(&messages[index].dict()); turn != turns.end()) {
      span = turn->second;
      const std::string_view written = text.substr(span.begin, span.end - span.begin);
      const size_t at = header.empty() ? find_words(written, said, 0) : written.find(header);
      span.begin += at == std::string_view::npos ? shared_header(written, header) : at + header.size();
    } else if (!has_turns || is_answer(messages[index])) {
      if (const size_t at = find_words(text, said, passed); at != std::string_view::npos)
        span = {at, at + said.size()};
    }
    if (span.begin < passed || span.begin == span.end) continue;
    passed = span.end;
    if (index >= conversation.first_trained && is_answer(messages[index])) answers.push_back(span);
  }
  return answers;
}

/// Counts the tokens that lie wholly before places of a text, which come in order.
class TokenCounter {
 public:
  TokenCounter(const Tokenizer& tokenizer, std::string_view text, std::span<const int32_t> ids)
      : tokenizer_(&tokenizer), text_(text), ids_(ids) {}

  int64_t before(size_t place) {
    const std::vector<int32_t> own =
        encode_after(*tokenizer_, context_of(text_.substr(0, boundary_)),
                     text_.substr(boundary_, std::max(place, boundary_) - boundary_), "");
    const auto [differs, next] = std::ranges::mismatch(own, ids_.subspan(counted_));
    int64_t count = next - ids_.begin();
    if (differs == own.end() && place > boundary_) {
      boundary_ = place;
      counted_ = count;
    }
    // What follows the place may split the last bytes before it in another way.
    int64_t bytes = 0;
    for (const int32_t id : std::span(differs, own.end())) bytes += std::ssize(tokenizer_->bytes(id));
    while (count < std::ssize(ids_) && (bytes -= std::ssize(tokenizer_->bytes(ids_[count]))) >= 0) ++count;
    return count;
  }

 private:
  const Tokenizer* tokenizer_;
  std::string_view text_;
  std::span<const int32_t> ids_;
  /// The last place that lay between two tokens, from which the next count goes on.
  size_t boundary_ = 0;
  int64_t counted_ = 0;
};

/// Moves `end` to just after the token that ends an answer. That is the turn's last but for white space, or
/// else the marker that starts the next turn.
void find_end_token(const Tokenizer& tokenizer, std::optional<int32_t> end_token, std::vector<int32_t>& ids,
                    int64_t begin, int64_t& end) {
  const auto ends = [&](int64_t at) { return tokenizer.is_special(ids[at]) || ids[at] == end_token; };
  const auto is_blank = [&](int64_t at) {
    return !ends(at) && jinja::strip(tokenizer.bytes(ids[at])).empty();
  };
  int64_t last = end - 1;
  while (last >= begin && is_blank(last)) --last;
  int64_t next = end;
  while (next < std::ssize(ids) && is_blank(next)) ++next;
  if (last >= begin && ends(last)) {
    end = last + 1;
  } else if (next < std::ssize(ids)) {
    if (ends(next)) end = next + 1;
  } else if (end_token) {
    ids.push_back(*end_token);
    end = std::ssize(ids);
  }
}

}  // namespace

struct ChatTemplate::Parsed {
  jinja::Template code;
  std::string name;
  jinja::Dict variables;

  [[nodiscard]] jinja::Output render(jinja::Dict own, const jinja::List& messages, bool prompts,
                                     const std::string& origin) const {
    own.insert(own.begin(), variables.begin(), variables.end());
    own.emplace_back("add_generation_prompt", prompts);
    try {
      own.emplace_back("messages", messages);
      return code.render(own);
    } catch (const ValueError& error) {
      throw FileError(absl::StrCat(origin, " is refused by ", name, ", ", error.what()));
    }
  }

  /// What the template adds to the first question when it asks for an answer.
  [[nodiscard]] std::string header(const Conversation& conversation, const std::string& origin) const {
    const jinja::List& messages = conversation.messages;
    const jinja::List asked(messages.begin(), std::find_if(messages.begin() + 1, messages.end(), is_answer));
    const std::string plain = render(conversation.variables, asked, /*prompts=*/false, origin).text;
    const std::string prompted = render(conversation.variables, asked, /*prompts=*/true, origin).text;
    return prompted.substr(common_prefix(prompted, plain));
  }
};

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  const Source source = find_template(tokenizer.folder(), tokenizer.config());
  has_date_ = source.text.find("strftime_now") != std::string::npos;
  jinja::Dict variables{{"tools", {}}, {"documents", {}}};
  for (const char* name : kSpecialTokens) {
    if (const auto token = tokenizer.special_token(name)) variables.emplace_back(name, *token);
  }
  try {
    parsed_ = std::make_shared<const Parsed>(Parsed{jinja::Template(source.text), source.name, variables});
  } catch (const ValueError& error) {
    throw FileError(absl::StrCat(source.name, ", ", error.what()));
  }
}

std::vector<int32_t> ChatTemplate::prompt(const std::string& text) const {
  const Value message = jinja::Dict{{"role", std::string("user")}, {"content", text}};
  return tokenizer_.encode_bare(parsed_->render({}, {message}, /*prompts=*/true, "the prompt").text,
                                "the prompt");
}

ChatTemplate::Example ChatTemplate::example(std::string_view row, const std::string& origin,
                                            std::optional<int32_t> end_token) const {
  const Conversation conversation = read_conversation(row, origin);
  const jinja::Output output =
      parsed_->render(conversation.variables, conversation.messages, /*prompts=*/false, origin);
  const bool is_marked = !output.generated.empty();
  const std::vector<Span> spans =
      is_marked ? marked_answers(output, conversation)
                : find_answers(output, conversation, parsed_->header(conversation, origin));
  if (spans.empty() && conversation.trained_answers() > 0) {
    throw FileError(absl::StrCat(origin, ": Weft cannot find the assistant's turns in what ", parsed_->name,
                                 " writes: mark them there with {% generation %}"));
  }

  Example example{.ids = tokenizer_.encode_bare(output.text, origin)};
  TokenCounter counter(tokenizer_, output.text, example.ids);
  for (const Span& span : spans) {
    const int64_t begin = counter.before(span.begin);
    example.answers.emplace_back(begin, std::max(begin, counter.before(span.end)));
  }
  for (auto& [begin, end] : example.answers) {
    if (!is_marked) find_end_token(tokenizer_, end_token, example.ids, begin, end);
  }
  return example;
}

}  // namespace weft::train
