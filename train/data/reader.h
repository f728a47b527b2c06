#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "weft/nn/io/json.h"
#include "weft/train/data/corpus.h"
#include "weft/train/data/tokenizer.h"

namespace weft::train {

/// Reads data files for one model. A fault is an error with the file, the line and the value.
///
/// A file is JSON Lines if its name ends in .jsonl, .ndjson or .json, or if its first line is an object
/// with `text` or `input_ids`. Any other is one document of text.
class CorpusReader {
 public:
  struct Options {
    int64_t vocabulary = 0;
    /// Follows each document of text.
    std::optional<int64_t> end_token;
    /// If it is 2 or 4, every file is instead one document of little-endian ids of this many bytes.
    int raw_id_bytes = 0;
  };

  /// The tokenizer must outlive the reader.
  CorpusReader(const Tokenizer& tokenizer, const Options& options)
      : tokenizer_(&tokenizer), options_(options) {}

  Corpus read(std::span<const nn::Path> files);

  [[nodiscard]] bool has_read_text() const { return has_read_text_; }

 private:
  void read_raw_ids(const nn::Path& file, Corpus& corpus) const;
  void read_json_lines(std::string_view text, const nn::Path& file, Corpus& corpus);
  void add_row(const nn::Json& row, const std::string& origin, Corpus& corpus);
  void add_text(std::string_view text, const std::string& origin, Corpus& corpus);

  const Tokenizer* tokenizer_;
  Options options_;
  bool has_read_text_ = false;
};

}  // namespace weft::train
