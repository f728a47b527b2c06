#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/train/text/tokenizer.h"

namespace weft::train {

/// Conversations as ids, by the chat template that lies with a tokenizer. Threads may use one at once.
class ChatTemplate {
 public:
  struct Example {
    std::vector<int32_t> ids;
    /// Where the assistant's turns begin and end in `ids`: without their headers, with their end tokens.
    std::vector<std::pair<int64_t, int64_t>> answers;
  };

  /// Throws if there is no template.
  explicit ChatTemplate(const Tokenizer& tokenizer);

  /// One turn of the user, and the header of the answer.
  [[nodiscard]] std::vector<int32_t> prompt(const std::string& text) const;

  /// `row` is a JSON object with `messages`, or with lists of them as `prompt` and `completion`. Where the
  /// template puts nothing after a last answer that would end it, `end_token` is added.
  [[nodiscard]] Example example(std::string_view row, const std::string& origin,
                                std::optional<int32_t> end_token) const;

  /// Whether the ids may depend on the day.
  [[nodiscard]] bool has_date() const { return has_date_; }

 private:
  struct Parsed;

  Tokenizer tokenizer_;
  std::shared_ptr<const Parsed> parsed_;
  bool has_date_ = false;
};

}  // namespace weft::train
