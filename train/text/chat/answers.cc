#include "weft/train/text/chat/answers.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>

#include "weft/train/text/utf8.h"

namespace weft::train::chat {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

size_t common_prefix(std::string_view a, std::string_view b) {
  auto size = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  while (size > 0 && size < a.size() && utf8::is_continuation(a[size])) --size;
  return size;
}

/// Without the part that two different markers share, as <think> and <tool_call> do.
size_t common_prefix_of_markers(std::string_view a, std::string_view b) {
  const std::string_view shared = b.substr(0, common_prefix(a, b));
  const size_t bracket = shared.find_last_of("<>");
  return bracket != kNowhere && shared[bracket] == '<' ? bracket : shared.size();
}

class AnswerFinder {
 public:
  AnswerFinder(const Conversation& conversation, const jinja::Output& output, const Render& render)
      : conversation_(&conversation),
        render_(&render),
        text_(output.text),
        turns_(loop_turns(conversation, output)),
        header_(answer_header(conversation, render)) {}

  /// The messages come in order.
  std::optional<Span> next(size_t index) {
    const jinja::Value& message = conversation_->messages[index];
    const std::string content = trimmed_member(message, "content");
    std::optional<Span> span = turns_[index];
    if (!is_answer(message)) {
      if (!span) span = search(content);
      if (span) searched_ = std::max(searched_, span->end);
      return std::nullopt;
    }
    if (!span) span = gained_turn(index);
    span = span ? answer_in(*span, index) : search(content);
    if (!span || span->begin < answered_ || span->begin >= span->end) return std::nullopt;
    searched_ = answered_ = span->end;
    return span;
  }

 private:
  [[nodiscard]] std::optional<Span> search(std::string_view content) const {
    const size_t at = find_words(text_, content, searched_);
    return at == kNowhere ? std::nullopt : std::optional(Span{at, at + content.size()});
  }

  /// Where the first `count` messages end. Nothing if the template writes them otherwise when more follow.
  [[nodiscard]] std::optional<size_t> end_of_first(size_t count) const {
    // A template may close the whole text with a token.
    constexpr size_t kMostClosingBytes = 32;
    if (count == conversation_->messages.size()) return text_.size();
    const std::optional<std::string> start = try_render(*render_, conversation_->first(count));
    if (!start) return std::nullopt;
    const size_t shared = text_.starts_with(*start) ? start->size() : common_prefix_of_markers(text_, *start);
    return start->size() - shared <= kMostClosingBytes ? std::optional(shared) : std::nullopt;
  }

  [[nodiscard]] std::optional<Span> gained_turn(size_t index) const {
    const std::optional<size_t> end = end_of_first(index + 1);
    if (!end) return std::nullopt;
    std::optional<size_t> begin = end_of_first(index);
    if (const auto found =
            begin ? std::nullopt : search(trimmed_member(conversation_->messages[index], "content")))
      begin = found->begin;
    return begin && *begin < *end ? std::optional(Span{*begin, *end}) : std::nullopt;
  }

  /// Some templates write the replies of tools inside the turn that calls them.
  [[nodiscard]] size_t end_before_replies(Span turn, size_t index) const {
    const jinja::List& messages = conversation_->messages;
    size_t next = index + 1;
    while (next < messages.size() && has_role(messages[next], "tool") && !turns_[next]) ++next;
    if (next == index + 1 || !turns_[index]) return turn.end;
    Conversation probe = conversation_->first(index + 1);
    for (; next < messages.size(); ++next) probe.append(messages[next], /*trains=*/false);
    const size_t shared = common_prefix_of_markers(text_, try_render(*render_, probe).value_or(""));
    return shared > turn.begin ? std::min(shared, turn.end) : turn.end;
  }

  /// After a tool's reply, a template may ask for the answer with another marker than its usual header.
  [[nodiscard]] size_t end_of_prompt(Span turn, size_t index) const {
    const std::string prompt =
        try_render(*render_, conversation_->first(index), /*prompts=*/true).value_or("");
    const size_t shared = common_prefix_of_markers(text_, prompt);
    return shared > turn.begin && shared < turn.end ? shared : turn.begin;
  }

  [[nodiscard]] Span answer_in(Span turn, size_t index) const {
    const jinja::Value& message = conversation_->messages[index];
    const std::string_view written = text_.substr(turn.begin, turn.end - turn.begin);
    const std::string reasoning = trimmed_member(message, "reasoning_content");
    // Without a header the answer would start at its content, and so after its reasoning.
    const bool reasons = !reasoning.empty() && written.find(reasoning) != kNowhere;
    const size_t start = answer_start(written, header_, reasons ? "" : trimmed_member(message, "content"));
    const bool lacks_header = start == 0 && !header_.empty();
    return {lacks_header ? end_of_prompt(turn, index) : turn.begin + start, end_before_replies(turn, index)};
  }

  const Conversation* conversation_;
  const Render* render_;
  std::string_view text_;
  std::vector<std::optional<Span>> turns_;
  std::string header_;
  /// The ends of the last message that was found, and of the last answer.
  size_t searched_ = 0;
  size_t answered_ = 0;
};

}  // namespace

std::vector<std::optional<Span>> find_answers(const Conversation& conversation, const jinja::Output& output,
                                              const Render& render) {
  AnswerFinder finder(conversation, output, render);
  std::vector<std::optional<Span>> answers;
  for (size_t index = 0; index < conversation.messages.size(); ++index) answers.push_back(finder.next(index));
  return answers;
}

std::vector<std::optional<Span>> loop_turns(const Conversation& conversation, const jinja::Output& output) {
  std::map<const jinja::Dict*, Span> longest;
  for (const auto& [item, span] : output.turns) {
    Span& known = longest[&item.dict()];
    if (span.end - span.begin > known.end - known.begin) known = span;
  }
  std::vector<std::optional<Span>> turns;
  for (const jinja::Value& message : conversation.messages) {
    const auto turn = longest.find(&message.dict());
    turns.push_back(turn == longest.end() ? std::nullopt : std::optional(turn->second));
  }
  return turns;
}

std::string answer_header(const Conversation& conversation, const Render& render) {
  const jinja::List& messages = conversation.messages;
  const Conversation asked =
      conversation.first(std::find_if(messages.begin() + 1, messages.end(), is_answer) - messages.begin());
  const std::string plain = render(asked, /*prompts=*/false).text;
  const std::string prompted = render(asked, /*prompts=*/true).text;
  return prompted.substr(common_prefix(prompted, plain));
}

size_t answer_start(std::string_view turn, std::string_view header, std::string_view content) {
  const size_t at = header.empty() ? find_words(turn, content, 0) : turn.find(header);
  // A header may end in a marker, such as <think>, that a turn lacks or has another in place of.
  return at == kNowhere ? common_prefix_of_markers(turn, header) : at + header.size();
}

size_t find_words(std::string_view text, std::string_view words, size_t from) {
  const auto is_in_word = [&](size_t at) { return at < text.size() && absl::ascii_isalnum(text[at]); };
  const size_t first = text.find(words, from);
  for (size_t at = first; at != kNowhere && !words.empty(); at = text.find(words, at + words.size())) {
    if (!is_in_word(at - 1) && !is_in_word(at + words.size())) return at;
  }
  return first;
}

}  // namespace weft::train::chat
