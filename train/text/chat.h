#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/train/data/findings.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

namespace chat {
struct Conversation;
}

/// Conversations as ids, by the chat template that lies with a tokenizer. Threads may use one at once.
class ChatTemplate {
 public:
  struct Example {
    std::vector<int32_t> ids;
    /// Where the answers to train on begin and end in `ids`: without their headers, with their end tokens.
    std::vector<std::pair<int64_t, int64_t>> answers;
    std::vector<Finding> findings;
  };

  /// Throws if there is no template.
  explicit ChatTemplate(const Tokenizer& tokenizer);

  /// One turn of the user, and the header of the answer.
  [[nodiscard]] std::vector<int32_t> prompt(const std::string& text) const;
  /// The same for a record's messages, or its `prompt` or `instruction`, with its `system` and `tools`.
  [[nodiscard]] std::vector<int32_t> prompt_of_record(std::string_view record,
                                                      const std::string& origin) const;

  /// `record` is a JSON object with a conversation in any shape. Where the template puts nothing after a
  /// last answer that would end it, `end_token` is added.
  [[nodiscard]] Example example(std::string_view record, const std::string& origin,
                                std::optional<int32_t> end_token) const;
  /// The same for a record's `chosen` and `rejected`, each after the prompt.
  [[nodiscard]] std::array<Example, 2> preference(std::string_view record, const std::string& origin,
                                                  std::optional<int32_t> end_token) const;

  /// Whether the ids may depend on the day.
  [[nodiscard]] bool has_date() const;

 private:
  class Source;

  [[nodiscard]] const Source& source_for(const chat::Conversation& conversation) const;
  [[nodiscard]] std::vector<int32_t> encode_prompt(chat::Conversation conversation,
                                                   const std::string& origin) const;
  [[nodiscard]] Example encode(chat::Conversation conversation, const std::string& origin,
                               std::optional<int32_t> end_token) const;

  Tokenizer tokenizer_;
  std::shared_ptr<const Source> default_;
  /// The one named "tool_use", for conversations with tools, or null.
  std::shared_ptr<const Source> for_tools_;
};

}  // namespace weft::train
