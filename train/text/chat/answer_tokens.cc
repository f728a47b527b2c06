#include "weft/train/text/chat/answer_tokens.h"

#include <algorithm>

#include "weft/train/text/cuts.h"
#include "weft/train/text/jinja/builtins.h"

namespace weft::train::chat {
namespace {

/// Counts the tokens that lie before places of a text, which come in order.
class TokenCounter {
 public:
  struct Count {
    int64_t whole;
    /// Whether the place lies inside the token after those.
    bool is_inside;
  };

  TokenCounter(const Tokenizer& tokenizer, std::string_view text, std::span<const int32_t> ids)
      : tokenizer_(&tokenizer), text_(text), ids_(ids) {}

  Count before(size_t place) {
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
    size_t bytes = 0;
    for (const int32_t id : std::span(differs, own.end())) bytes += tokenizer_->bytes(id).size();
    for (; count < std::ssize(ids_) && tokenizer_->bytes(ids_[count]).size() <= bytes; ++count)
      bytes -= tokenizer_->bytes(ids_[count]).size();
    return {count, bytes > 0 && count < std::ssize(ids_)};
  }

 private:
  const Tokenizer* tokenizer_;
  std::string_view text_;
  std::span<const int32_t> ids_;
  /// The last place that lay between two tokens, from which the next count goes on.
  size_t boundary_ = 0;
  int64_t counted_ = 0;
};

}  // namespace

std::vector<TokenSpan> tokens_of(std::span<const Span> spans, const Tokenizer& tokenizer,
                                 std::string_view text, std::span<const int32_t> ids) {
  TokenCounter counter(tokenizer, text, ids);
  std::vector<TokenSpan> tokens;
  for (const Span& span : spans) {
    const int64_t begin = counter.before(span.begin).whole;
    const auto [whole, is_inside] = counter.before(span.end);
    tokens.emplace_back(begin, std::max(begin, whole + (is_inside && tokenizer.encoding() > 1 ? 1 : 0)));
  }
  return tokens;
}

bool is_blank(const Tokenizer& tokenizer, int32_t id) {
  return !tokenizer.is_special(id) && jinja::strip(tokenizer.bytes(id)).empty();
}

bool end_at_stop_token(TokenSpan& answer, const Tokenizer& tokenizer, std::optional<int32_t> end_token,
                       std::span<const int32_t> ids) {
  const auto ends = [&](int64_t at) { return tokenizer.is_special(ids[at]) || ids[at] == end_token; };
  const auto is_skipped = [&](int64_t at) { return !ends(at) && is_blank(tokenizer, ids[at]); };
  auto& [begin, end] = answer;
  int64_t last = end - 1;
  while (last >= begin && is_skipped(last)) --last;
  if (last >= begin && ends(last)) {
    end = last + 1;
    return true;
  }
  int64_t next = end;
  while (next < std::ssize(ids) && is_skipped(next)) ++next;
  if (next == std::ssize(ids)) return false;
  if (ends(next)) end = next + 1;
  return true;
}

}  // namespace weft::train::chat
