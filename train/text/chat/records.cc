#include "weft/train/text/chat/records.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/train/text/jinja/json.h"

namespace weft::train::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;
using Kind = Value::Kind;

/// A part of a record, which can name itself in an error. Unlike nn::Json, it keeps the order of keys.
class Field {
 public:
  static Field parse(std::string_view text, const std::string& origin, const std::string& path = "") {
    // This parser words the errors, and limits the depth.
    static_cast<void>(nn::Json::parse(text, path.empty() ? origin : absl::StrCat(origin, ": ", path)));
    return {jinja::from_json(text), &origin, path};
  }

  [[nodiscard]] const Value& value() const { return value_; }
  [[nodiscard]] bool present() const { return !value_.is(Kind::none) && !value_.is(Kind::undefined); }
  [[nodiscard]] bool is_string() const { return value_.is(Kind::string); }

  Field operator[](const std::string& key) const {
    return {object().at(key), origin_, path_.empty() ? key : path_ + "." + key};
  }

  /// The first of these members that is present, or else the first.
  [[nodiscard]] Field any_of(std::initializer_list<const char*> keys) const {
    const auto* key = std::ranges::find_if(keys, [&](const char* name) { return (*this)[name].present(); });
    return (*this)[key == keys.end() ? *keys.begin() : *key];
  }

  [[nodiscard]] const Value& object() const { return as(Kind::dict, "an object"); }
  [[nodiscard]] const std::string& string() const { return as(Kind::string, "a string").string(); }

  [[nodiscard]] std::vector<Field> items() const {
    std::vector<Field> fields;
    for (const Value& item : as(Kind::list, "a list").list())
      fields.push_back({item, origin_, absl::StrCat(path_, "[", fields.size(), "]")});
    return fields;
  }

  /// Tables cannot hold values of varying shape, so they store those as JSON in strings.
  [[nodiscard]] Field unpacked() const {
    if (!is_string()) return *this;
    return string().empty() ? Field(Value(), origin_, path_) : parse(string(), *origin_, path_);
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    constexpr size_t kShown = 60;
    std::string shown =
        value_.is(Kind::undefined) ? "missing" : jinja::to_json(value_, {.ensure_ascii = true});
    if (shown.size() > kShown) shown.replace(kShown, std::string::npos, "...");
    throw FileError(
        absl::StrCat(*origin_, ": ", path_.empty() ? "the value" : path_, " is ", shown, ", ", problem));
  }

 private:
  Field(Value value, const std::string* origin, std::string path)
      : value_(std::move(value)), origin_(origin), path_(std::move(path)) {}

  [[nodiscard]] const Value& as(Kind kind, const char* words) const {
    if (!value_.is(kind)) refuse(absl::StrCat("needs to be ", words));
    return value_;
  }

  Value value_;
  const std::string* origin_;
  std::string path_;
};

bool is_among(const std::string& word, std::initializer_list<const char*> words) {
  return std::ranges::count(words, word) > 0;
}

Value plain_message(const char* role, const std::string& content) {
  return Dict{{"role", std::string(role)}, {"content", content}};
}

/// A table gives each object the keys of all others, with null values.
Value without_nulls(const Field& field) {
  Dict members = field.object().dict();
  std::erase_if(members, [](const auto& pair) { return pair.second.is(Kind::none); });
  return members;
}

/// A template may know roles of its own, but ShareGPT's speakers are the data set's invention.
std::string read_role(const Field& field, bool is_speaker) {
  std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(field.string()));
  if (is_among(name, {"user", "human"})) return "user";
  if (is_among(name, {"assistant", "gpt", "chatgpt", "model", "bot", "ai"})) return "assistant";
  if (is_among(name, {"system", "tool", "function_call"})) return name;
  if (!is_speaker) return field.string();
  if (is_among(name, {"observation", "function", "function_response"})) return "tool";
  field.refuse("needs to be human, gpt, system, function_call or observation");
}

Value read_content(const Field& content) {
  if (!content.value().is(Kind::list)) return content.string();
  List parts;
  for (const Field& part : content.items()) {
    parts.push_back(part.value().is(Kind::dict) ? without_nulls(part) : part.value());
    const std::string type = member(part.value(), "type").text();
    if (is_among(type,
                 {"image", "image_url", "input_image", "audio", "input_audio", "video", "video_url", "file"}))
      part["type"].refuse("but Weft trains on text only");
  }
  return parts;
}

List read_tool_calls(const Field& field) {
  List calls;
  for (const Field& item : field.present() ? field.items() : std::vector<Field>()) {
    const Field call = item.unpacked();
    calls.push_back(without_nulls(call));
    if (call["function"].present())
      calls.back() = with_member(calls.back(), "function", without_nulls(call["function"]));
  }
  return calls;
}

Value wrapped_function(const Value& function) {
  return Dict{{"type", std::string("function")}, {"function", function}};
}

/// ShareGPT's `function_call` turn holds one call, or a list of them.
Value read_function_call(const Field& value) {
  List calls;
  for (const Field& call : value.value().is(Kind::list) ? value.items() : std::vector{value})
    calls.push_back(wrapped_function(call.object()));
  return with_member(plain_message("assistant", ""), "tool_calls", calls);
}

Value read_message(const Field& field) {
  const bool is_speaker = !field["role"].present() && field["from"].present();
  const std::string role = read_role(field[is_speaker ? "from" : "role"], is_speaker);
  const Field content = is_speaker ? field.any_of({"value", "content"}) : field.any_of({"content", "value"});
  if (role == "function_call") return read_function_call(content.unpacked());

  Value message = with_member(without_nulls(field), "role", role);
  const List calls = read_tool_calls(field["tool_calls"].unpacked());
  message = with_member(message, "tool_calls", calls.empty() ? Value() : calls);
  // Templates know the reasoning by either name, so transformers gives them both.
  const Field reasoning = field.any_of({"reasoning_content", "thinking", "reasoning"});
  if (reasoning.present()) {
    if (!field["thinking"].present()) message = with_member(message, "thinking", reasoning.value());
    message = with_member(message, "reasoning_content", reasoning.value());
  }
  if (!content.present() && (!calls.empty() || reasoning.present())) return message;
  return with_member(message, "content", read_content(content));
}

/// Trainers have many names for the switch that says whether a message is trained on.
bool is_wanted(const Field& message, bool is_an_answer) {
  for (const char* key : {"train_detail", "training_detail"}) {
    if (message[key].value().is_true()) message[key].refuse("but Weft trains on whole answers");
  }
  bool wanted = true;
  for (const std::string key : {"weight", "train", "training", "loss", "loss_mask", "masked"}) {
    const Field flag = message[key];
    if (!flag.present()) continue;
    if (flag.value() != false && flag.value() != true) flag.refuse("needs to be 0, 1, true or false");
    const bool trains = flag.value().is_true() != (key == "masked");
    if (trains && !is_an_answer) flag.refuse("but Weft trains only on the assistant's turns");
    wanted = wanted && trains;
  }
  return wanted;
}

void add_message(const Field& field, bool trains, Conversation& conversation) {
  const Value message = read_message(field);
  conversation.append(message, is_wanted(field, is_answer(message)) && trains);
}

void add_messages(const Field& list, bool trains, Conversation& conversation) {
  if (list.items().empty()) list.refuse("needs at least one message");
  for (const Field& item : list.items()) add_message(item.unpacked(), trains, conversation);
}

/// A prompt or its answer: a text, one message, or a list of them.
void add_side(const Field& side, bool is_an_answer, Conversation& conversation) {
  if (side.is_string()) {
    conversation.append(plain_message(is_an_answer ? "assistant" : "user", side.string()), is_an_answer);
  } else if (side.value().is(Kind::dict)) {
    add_message(side, is_an_answer, conversation);
  } else if (side.value().is(Kind::list)) {
    add_messages(side, is_an_answer, conversation);
  } else {
    side.refuse("needs to be a text, a message or a list of messages");
  }
}

/// Alpaca's shape, but for its `output`.
void add_instruction(const Field& record, bool trains_history, Conversation& conversation) {
  const Field history = record["history"].unpacked();
  for (const Field& exchange : history.present() ? history.items() : std::vector<Field>()) {
    const std::vector<Field> texts = exchange.items();
    if (texts.size() != 2) exchange.refuse("needs to be a question and its answer");
    conversation.append(plain_message("user", texts[0].string()), /*trains=*/false);
    conversation.append(plain_message("assistant", texts[1].string()), trains_history);
  }
  std::string question = record["instruction"].string();
  if (const Field input = record.any_of({"input", "context"}); input.present() && !input.string().empty())
    absl::StrAppend(&question, question.empty() ? "" : "\n\n", input.string());
  conversation.append(plain_message("user", question), /*trains=*/false);
}

void add_system_message(const Field& system, Conversation& conversation) {
  if (!system.present() || system.string().empty()) return;
  const Value& first = conversation.messages.front();
  if (has_role(first, "system")) {
    if (member(first, "content") != system.value())
      system.refuse("but the first message is another system prompt");
    return;
  }
  conversation.messages.insert(conversation.messages.begin(), plain_message("system", system.string()));
  conversation.is_trained.insert(conversation.is_trained.begin(), false);
}

/// Adds what a record says beside its messages.
Conversation with_context(Conversation conversation, const Field& record) {
  add_system_message(record["system"], conversation);
  if (const Field more = record["chat_template_kwargs"].unpacked(); more.present())
    conversation.variables = without_nulls(more).dict();
  for (const std::string name : {"tools", "documents"}) {
    const Field list = record[name].unpacked();
    if (!list.present() || (record[name].is_string() && list.items().empty())) continue;
    List items;
    for (const Field& item : list.items()) {
      const Value object = item.unpacked().object();
      // ShareGPT lists bare functions.
      const bool is_bare =
          name == "tools" && record["conversations"].present() && member(object, "name").is_true();
      items.push_back(is_bare ? wrapped_function(object) : object);
    }
    conversation.variables.emplace_back(name, items);
  }
  return conversation;
}

/// The messages that both sides start with are the prompt, whether or not the record has one beside them.
void untrain_shared_start(std::array<Conversation, 2>& pair) {
  const List& chosen = pair[0].messages;
  const List& rejected = pair[1].messages;
  // Each side keeps its last message, even if the two are the same.
  const auto differs =
      std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1).first;
  for (Conversation& side : pair) std::fill_n(side.is_trained.begin(), differs - chosen.begin(), false);
}

Conversation read_preference_prompt(const Field& record) {
  Conversation prompt;
  if (record["instruction"].present() && !record["prompt"].present()) {
    add_instruction(record, /*trains_history=*/false, prompt);
  } else {
    add_side(record.any_of({"prompt", "question", "conversations", "messages"}), /*is_an_answer=*/false,
             prompt);
  }
  return prompt;
}

}  // namespace

Conversation read_conversation(std::string_view text, const std::string& origin, bool asks) {
  const Field record = Field::parse(text, origin);
  const Field messages = record.any_of({"messages", "conversations", "conversation"});
  const bool has_completion = record["completion"].present() && !record["messages"].present();
  Conversation conversation;
  if (messages.present() && !has_completion) {
    add_messages(messages.unpacked(), /*trains=*/true, conversation);
  } else if (record["instruction"].present() && !has_completion) {
    add_instruction(record, /*trains_history=*/true, conversation);
    if (!asks) add_side(record.any_of({"output", "response"}), /*is_an_answer=*/true, conversation);
  } else {
    add_side(record["prompt"], /*is_an_answer=*/false, conversation);
    if (!asks) add_side(record["completion"], /*is_an_answer=*/true, conversation);
  }
  return with_context(std::move(conversation), record);
}

std::array<Conversation, 2> read_preference(std::string_view text, const std::string& origin) {
  const Field record = Field::parse(text, origin);
  std::array<Conversation, 2> pair;
  add_side(record["chosen"], /*is_an_answer=*/true, pair[0]);
  add_side(record["rejected"], /*is_an_answer=*/true, pair[1]);
  untrain_shared_start(pair);
  for (Conversation& side : pair) {
    if (is_answer(side.messages.front())) {
      Conversation whole = read_preference_prompt(record);
      for (size_t index = 0; index < side.messages.size(); ++index)
        whole.append(side.messages[index], side.is_trained[index]);
      side = std::move(whole);
    }
    side = with_context(std::move(side), record);
  }
  return pair;
}

}  // namespace weft::train::chat
