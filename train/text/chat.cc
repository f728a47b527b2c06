#include "weft/train/text/chat.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/nn/io/text_filter.h"
#include "weft/train/text/chat/answer_tokens.h"
#include "weft/train/text/chat/probes.h"
#include "weft/train/text/chat/records.h"
#include "weft/train/text/chat/version_1.h"
#include "weft/train/text/tokenizer_files.h"

namespace weft::train {
namespace {

using chat::Conversation;
using chat::Span;

struct TemplateText {
  std::string text;
  /// For messages.
  std::string name;
};

/// Files take the place of all templates in tokenizer_config.json.
std::optional<TemplateText> find_template(const TokenizerFiles& files, const std::string& name) {
  constexpr const char* kDefaultFile = "chat_template.jinja";
  const std::string file =
      name == "default" ? kDefaultFile : absl::StrCat(TokenizerFiles::kNamedTemplates, "/", name, ".jinja");
  if (files.has(file)) return TemplateText{files.text(file), files.path(file)};
  if (files.has(kDefaultFile)) return std::nullopt;
  const nn::Json field = files.json(TokenizerFiles::kConfig)["chat_template"];
  nn::Json found = field.is_array() || name != "default" ? nn::Json() : field;
  for (const nn::Json& named : field.is_array() ? field.items() : std::vector<nn::Json>()) {
    if (named["name"].string() == name) found = named["template"];
  }
  if (!found.present()) return std::nullopt;
  return TemplateText{found.string(), "the chat_template of " + files.path(TokenizerFiles::kConfig).string()};
}

/// The `generation` blocks, or else the answers that are found. Those that are not wanted are left out.
std::vector<Span> trained_spans(const Conversation& conversation, const jinja::Output& output,
                                const chat::Render& render, std::vector<Finding>& findings) {
  std::vector<size_t> answers;
  for (size_t index = 0; index < conversation.messages.size(); ++index) {
    if (chat::is_answer(conversation.messages[index])) answers.push_back(index);
  }
  const auto is_trained = [&](size_t index) -> bool { return conversation.is_trained[index]; };
  if (std::ranges::none_of(answers, is_trained)) return {};
  const std::vector<Span>& blocks = output.generated;
  if (!blocks.empty() && std::ranges::all_of(answers, is_trained)) return blocks;

  const std::vector<std::optional<Span>> found = chat::find_answers(conversation, output, render);
  std::vector<Span> spans;
  for (const size_t index : answers) {
    if (!is_trained(index)) continue;
    if (const std::optional<Span> answer = found[index]; !answer) {
      findings.push_back(Finding::omitted_message);
    } else if (blocks.empty()) {
      spans.push_back(*answer);
    } else {
      std::ranges::copy_if(blocks, std::back_inserter(spans), [&](const Span& block) {
        return block.begin < answer->end && block.end > answer->begin;
      });
    }
  }
  return spans;
}

/// Where only the next turn's marker ends a turn, a tool call ends with the marker of the tool's reply.
std::optional<int32_t> token_after_tool_call(const Tokenizer& tokenizer, const Conversation& conversation,
                                             const std::string& text, const chat::Render& render) {
  if (chat::tool_calls_of(conversation.messages.back()).empty()) return std::nullopt;
  for (const int32_t id :
       tokenizer.encode_bare(chat::reply_of_a_tool(conversation, text, render).value_or(""))) {
    if (!chat::is_blank(tokenizer, id)) return tokenizer.is_special(id) ? std::optional(id) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

/// One template. A fault in it is reported when it is used, since a tokenizer may have two.
class ChatTemplate::Source {
 public:
  Source(const TemplateText& source, const Tokenizer& tokenizer)
      : name_(source.name), has_date_(absl::StrContains(source.text, "strftime_now")) {
    for (const auto& [name, token] : tokenizer.named_tokens()) variables_.emplace_back(name, token);
    // Jinja reads every line end as "\n".
    std::string lines;
    nn::TextFilter::append_lines(source.text, lines);
    try {
      code_.emplace(tokenizer.encoding() == 1 ? source.text : lines);
    } catch (const ValueError& error) {
      fault_ = absl::StrCat(name_, ", ", error.what());
    }
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has_date() const { return has_date_; }

  void require_valid() const {
    if (!code_) throw FileError(fault_);
  }

  [[nodiscard]] chat::Render renderer(const std::string& origin) const {
    require_valid();
    return [this, origin](const Conversation& conversation, bool prompts) {
      jinja::Dict variables = variables_;
      variables.insert(variables.end(), conversation.variables.begin(), conversation.variables.end());
      variables.emplace_back("add_generation_prompt", prompts);
      try {
        variables.emplace_back("messages", conversation.messages);
        return code_->render(variables);
      } catch (const ValueError& error) {
        throw FileError(absl::StrCat(origin, " is refused by ", name_, ", ", error.what()));
      }
    };
  }

 private:
  std::string name_;
  bool has_date_;
  jinja::Dict variables_{{"tools", {}}, {"documents", {}}};
  std::optional<jinja::Template> code_;
  std::string fault_;
};

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  const std::optional<TemplateText> plain = find_template(tokenizer.files(), "default");
  if (!plain) {
    throw FileError(
        "a conversation needs a chat template, and the tokenizer has none: put one beside its "
        "tokenizer.json as chat_template.jinja, or use the model's instruct version");
  }
  default_ = std::make_shared<const Source>(*plain, tokenizer);
  default_->require_valid();
  if (const auto for_tools = find_template(tokenizer.files(), "tool_use");
      for_tools && tokenizer.encoding() > 1)
    for_tools_ = std::make_shared<const Source>(*for_tools, tokenizer);
}

bool ChatTemplate::has_date() const {
  return default_->has_date() || (for_tools_ != nullptr && for_tools_->has_date());
}

const ChatTemplate::Source& ChatTemplate::source_for(const Conversation& conversation) const {
  return for_tools_ != nullptr && jinja::find(conversation.variables, "tools") != nullptr ? *for_tools_
                                                                                          : *default_;
}

std::vector<int32_t> ChatTemplate::prompt(const std::string& text) const {
  Conversation conversation;
  conversation.append(jinja::Dict{{"role", std::string("user")}, {"content", text}}, /*trains=*/false);
  return encode_prompt(std::move(conversation), "the prompt");
}

std::vector<int32_t> ChatTemplate::prompt_of_record(std::string_view record,
                                                    const std::string& origin) const {
  return encode_prompt(chat::read_conversation(record, origin, /*asks=*/true), origin);
}

std::vector<int32_t> ChatTemplate::encode_prompt(Conversation conversation, const std::string& origin) const {
  const chat::Render render = source_for(conversation).renderer(origin);
  return tokenizer_.encode_bare(chat::fit_and_render(conversation, render, /*prompts=*/true, origin).text,
                                origin);
}

ChatTemplate::Example ChatTemplate::example(std::string_view record, const std::string& origin,
                                            std::optional<int32_t> end_token) const {
  return encode(tokenizer_.encoding() == 1 ? chat::version_1::read_conversation(record, origin)
                                           : chat::read_conversation(record, origin),
                origin, end_token);
}

std::array<ChatTemplate::Example, 2> ChatTemplate::preference(std::string_view record,
                                                              const std::string& origin,
                                                              std::optional<int32_t> end_token) const {
  const auto [chosen, rejected] = chat::read_preference(record, origin);
  return {encode(chosen, origin, end_token), encode(rejected, origin, end_token)};
}

ChatTemplate::Example ChatTemplate::encode(Conversation conversation, const std::string& origin,
                                           std::optional<int32_t> end_token) const {
  const Source& source = source_for(conversation);
  const chat::Render render = source.renderer(origin);
  Example example;
  jinja::Output output;
  std::vector<Span> spans;
  std::optional<int32_t> after_tool_call;
  if (tokenizer_.encoding() == 1) {
    output = render(conversation, /*prompts=*/false);
    spans = chat::version_1::find_answers(conversation, output, render);
  } else {
    output = chat::fit_and_render(conversation, render, /*prompts=*/false, origin);
    example.findings = chat::find_omissions(conversation, output, render);
    spans = trained_spans(conversation, output, render, example.findings);
    if (std::ranges::count(example.findings, Finding::omitted_tool_call) == 0)
      after_tool_call = token_after_tool_call(tokenizer_, conversation, output.text, render);
  }
  if (spans.empty() && std::ranges::count(conversation.is_trained, true) > 0) {
    throw FileError(absl::StrCat(origin, ": Weft cannot find the assistant's turns in what ", source.name(),
                                 " writes: mark them there with {% generation %}"));
  }
  const auto spells_special_token = [&](const jinja::Value& message) {
    return !chat::is_answer(message) &&
           tokenizer_.finds_special_token(chat::trimmed_member(message, "content"));
  };
  if (!std::ranges::all_of(conversation.messages, chat::has_usual_role))
    example.findings.push_back(Finding::unknown_role);
  if (std::ranges::any_of(conversation.messages, spells_special_token))
    example.findings.push_back(Finding::special_token_in_text);

  example.ids = tokenizer_.encode_bare(output.text, origin);
  example.answers = chat::tokens_of(spans, tokenizer_, output.text, example.ids);
  if (!output.generated.empty()) return example;
  const std::optional<int32_t> closing = after_tool_call ? after_tool_call : end_token;
  for (chat::TokenSpan& answer : example.answers) {
    if (chat::end_at_stop_token(answer, tokenizer_, end_token, example.ids) || !closing) continue;
    example.ids.push_back(*closing);
    answer.second = std::ssize(example.ids);
  }
  return example;
}

}  // namespace weft::train
