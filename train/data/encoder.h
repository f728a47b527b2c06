#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/json.h"
#include "weft/train/data/corpus_part.h"
#include "weft/train/data/findings.h"
#include "weft/train/data/reader.h"
#include "weft/train/data/text_file.h"
#include "weft/train/text/chat.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

/// Makes documents for one model of text and of JSON records. Threads may use it at once.
class DocumentEncoder {
 public:
  DocumentEncoder(const Tokenizer& tokenizer, const CorpusReader::Options& options);

  /// Only the last part ends its document.
  [[nodiscard]] Documents encode(const TextPart& part, const nn::Path& file) const;
  [[nodiscard]] Documents encode(std::span<const JsonRecord> records, const nn::Path& file) const;
  /// A faulty record adds nothing. A preference adds two documents, or none.
  void add(const JsonRecord& source, const nn::Path& file, Documents& documents) const;

  /// Whether a JSON object has the fields of some kind of record.
  [[nodiscard]] bool is_record(const nn::Json& object) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] std::optional<int32_t> end_token() const;
  [[nodiscard]] bool has_encoded_text() const { return has_encoded_text_; }
  /// A hash of all input so far, if today's date went into it. One of the ids would change overnight.
  [[nodiscard]] std::optional<uint64_t> dateless_fingerprint() const;

  void note(Finding finding, const nn::Path& file, int64_t line = 0) const;
  [[nodiscard]] Findings findings() const;

 private:
  enum class Kind : uint8_t { unknown, ids, conversation, completion, text, preference };

  struct Document {
    std::vector<int32_t> ids;
    /// Empty if they are the ids.
    std::vector<int32_t> labels;
  };

  /// What one record becomes.
  struct Encoded {
    std::vector<Document> documents;
    std::vector<Finding> findings;

    void add(const ChatTemplate::Example& example);
  };

  [[nodiscard]] Kind kind_of(const nn::Json& record) const;
  [[noreturn]] void refuse_kind(const nn::Json& record) const;
  [[nodiscard]] Encoded encode_record(std::string_view text, const std::string& origin) const;
  [[nodiscard]] Encoded encode_preference(const nn::Json& record, std::string_view text,
                                          const std::string& origin) const;
  [[nodiscard]] Document encode_ids(const nn::Json& record) const;
  [[nodiscard]] Document encode_completion(const std::string& prompt, const std::string& completion,
                                           const std::string& origin) const;
  [[nodiscard]] const ChatTemplate& chat_template() const;

  /// These put the tokenizer's own tokens around a text, and the end token, unless the text spells them
  /// itself.
  void begin(std::vector<int32_t>& ids) const;
  void end(std::vector<int32_t>& ids) const;

  Tokenizer tokenizer_;
  CorpusReader::Options options_;
  int64_t vocabulary_;
  bool is_version_1_;
  mutable std::atomic<bool> has_encoded_text_ = false;
  /// A sum, since threads add in any order.
  mutable std::atomic<uint64_t> input_hash_ = 0;
  mutable std::mutex mutex_;
  mutable std::optional<ChatTemplate> template_;
  mutable Findings findings_;
};

}  // namespace weft::train
