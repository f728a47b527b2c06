#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "weft/nn/io/path.h"
#include "weft/train/data/corpus.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

class DocumentEncoder;
struct Documents;
class Findings;
class InputFile;

/// Reads data files and folders for one model, on all cores and in bounded memory. docs/data.md has the
/// kinds. A fault is an error with the file, the line and the value.
class CorpusReader {
 public:
  struct Options {
    /// An id that is not below it is an error. By default it is the tokenizer's `vocabulary`.
    std::optional<int64_t> vocabulary;
    /// Follows each text and completion. By default it is the tokenizer's, if that has one.
    std::optional<int64_t> end_token;
    /// If it is 2 or 4, each file is instead one document of little-endian ids of this many bytes.
    int raw_id_bytes = 0;
    /// The least content that `stream` takes. Files that can only be read from their start, such as
    /// compressed ones, need four times as much.
    int64_t streamed_bytes = int64_t{128} << 20;
    /// The size of the blocks that a stream mixes.
    int64_t block_bytes = int64_t{32} << 10;
    /// If it is given, each record is the text in this field. "none" makes `text` a field like any other.
    std::string text_field;
    /// Whether each record is a preference, which gives two documents: the prompt with the chosen answer, and
    /// then with the rejected one.
    bool pairs = false;
    /// A record with nothing to predict then gives a document of one token, so that the two are numbered
    /// alike.
    bool keeps_every_record = false;
  };

  struct Counts {
    int64_t documents = 0;
    int64_t tokens = 0;
  };

  explicit CorpusReader(const Tokenizer& tokenizer) : CorpusReader(tokenizer, Options()) {}
  CorpusReader(const Tokenizer& tokenizer, const Options& options);

  /// Maps ids, and encodes the rest now.
  Corpus read(std::span<const nn::Path> paths);
  /// Batches that encode large files of text or JSON as they go. It gives nothing if `read` has to be used.
  std::optional<ShuffledBatches> stream(std::span<const nn::Path> paths, int64_t seq, int64_t batch_rows,
                                        uint64_t seed, LongRows long_rows = LongRows::split);
  /// Writes all documents as one file that `read` maps.
  Counts write(std::span<const nn::Path> paths, const nn::Path& out);

  /// Whether any document so far was made by the tokenizer.
  [[nodiscard]] bool has_read_text() const;
  /// What the reader has noticed so far, for the weft program to report.
  [[nodiscard]] Findings findings() const;
  /// The token that follows each text.
  [[nodiscard]] std::optional<int32_t> end_token() const;

 private:
  /// Hands each file of ids to `add_ids`, and the documents of the others to `add_documents`, in order.
  void scan(std::span<const nn::Path> paths, const std::function<void(CorpusPart)>& add_ids,
            const std::function<void(Documents)>& add_documents);
  CorpusPart map_token_file(InputFile& input);
  [[nodiscard]] CorpusPart map_raw_ids(InputFile& input) const;

  Options options_;
  int64_t vocabulary_;
  std::shared_ptr<const DocumentEncoder> encoder_;
  /// The fingerprint of the tokenizer that made the token files so far, or 0.
  uint64_t files_tokenizer_ = 0;
};

}  // namespace weft::train
