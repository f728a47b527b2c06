#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/nn/io/text_filter.h"
#include "weft/train/data/input_file.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

class DocumentEncoder;

/// All that a blank line holds, with its end.
constexpr std::string_view kBlanks = " \t\r\n";

/// The JSON text of one document.
struct JsonRecord {
  int64_t line;
  std::string text;
};

/// A stretch of a file that is one document.
struct TextPart {
  int64_t line = 1;
  /// What comes before it, for `encode_after`. It is empty at the start.
  std::string context;
  std::string text;
  /// The start of what comes after it.
  std::string following;

  [[nodiscard]] bool is_last() const { return following.empty(); }
};

/// What is encoded at once.
using TextChunk = std::variant<TextPart, std::vector<JsonRecord>>;

/// The lines of `text` that are not blank. The first is number `line`.
std::vector<JsonRecord> split_lines(std::string_view text, int64_t line);

/// Splits text or JSON, as it is read, into chunks that can be encoded apart. Blank lines at the start and
/// at the end are dropped, and the last line gets a newline if it has none.
class TextFile {
 public:
  enum class Form : uint8_t {
    text,
    /// A record on each line.
    json_lines,
    /// Records in one list, or one after another, on any number of lines.
    json_objects,
  };

  /// Reads enough to tell the form. `input` and `encoder` must outlive this.
  TextFile(InputFile& input, const DocumentEncoder& encoder, size_t chunk_bytes = 256 << 10);

  [[nodiscard]] Form form() const { return form_; }
  /// Tells the encoder if the file is read as text, and was probably not meant to be.
  void note_doubts() const;

  /// Nothing after the last. A text has at least one, and is cut where the tokenizer allows.
  std::optional<TextChunk> next();

 private:
  /// Reads on into the buffer. False at the end of the file.
  bool fill();
  /// Fills the buffer until it has such a character from `from` on. Without one, gives its size.
  size_t find(size_t from, bool (*is_wanted)(char));
  /// Removes the front of the buffer.
  std::string take(size_t size);
  Form find_form();
  TextPart next_part(const Tokenizer& tokenizer);
  std::vector<JsonRecord> next_records();
  std::optional<JsonRecord> next_object();
  [[noreturn]] void refuse(size_t at, const std::string& problem) const;

  InputFile* input_;
  const DocumentEncoder* encoder_;
  size_t chunk_bytes_;
  nn::TextFilter filter_;
  bool is_at_end_ = false;
  bool has_content_ = false;
  std::string buffer_;
  /// The white space after the buffer, which waits to see whether the file ends with it.
  std::string blanks_;
  /// Of the buffer's front.
  int64_t line_ = 1;
  std::string context_;
  bool has_given_last_part_ = false;
  bool is_in_list_ = false;
  bool starts_with_other_json_ = false;
  Form form_;
};

}  // namespace weft::train
