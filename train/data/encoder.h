#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/nn/io/json.h"
#include "weft/train/data/corpus_part.h"
#include "weft/train/data/text_file.h"
#include "weft/train/text/chat.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

/// Makes documents for one model of text and of JSON rows. Threads may use it at once.
class DocumentEncoder {
 public:
  /// Without an `end_token`, the tokenizer's is taken if it has one.
  DocumentEncoder(const Tokenizer& tokenizer, int64_t vocabulary, std::optional<int64_t> end_token)
      : tokenizer_(tokenizer), vocabulary_(vocabulary), end_token_(end_token) {}

  /// Only the last part ends its document.
  [[nodiscard]] Documents encode(const TextPart& part, const nn::Path& file) const;
  [[nodiscard]] Documents encode(std::span<const Row> rows, const nn::Path& file) const;
  /// A faulty row adds nothing.
  void add(const Row& source, const nn::Path& file, Documents& documents) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] std::optional<int32_t> end_token() const;
  [[nodiscard]] bool has_encoded_text() const { return has_encoded_text_; }
  /// A hash of all input so far, if today's date went into it. One of the ids would change overnight.
  [[nodiscard]] std::optional<uint64_t> dateless_fingerprint() const;

 private:
  void add_ids(const nn::Json& row, Documents& documents) const;
  void add_completion(const nn::Json& row, const std::string& origin, Documents& documents) const;
  void add_conversation(const std::string& text, const std::string& origin, Documents& documents) const;
  /// Appends what follows a text.
  void end(std::vector<int32_t>& ids) const;

  Tokenizer tokenizer_;
  int64_t vocabulary_;
  std::optional<int64_t> end_token_;
  mutable std::atomic<bool> has_encoded_text_ = false;
  /// A sum, since threads add in any order.
  mutable std::atomic<uint64_t> input_hash_ = 0;
  mutable std::mutex reading_template_;
  mutable std::optional<ChatTemplate> template_;
};

}  // namespace weft::train
