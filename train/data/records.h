// A corpus as its records, and what becomes of one that is longer than a row.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "weft/train/data/packing.h"

namespace weft::train {

/// One document, or the two of a preference.
class CorpusRecord {
 public:
  /// What `fit` does with it.
  enum class Fate : uint8_t { whole, split, truncated, truncated_to_nothing, dropped };

  explicit CorpusRecord(const DocumentSpan& only) : documents_{only}, count_(1) {}
  CorpusRecord(const DocumentSpan& chosen, const DocumentSpan& rejected)
      : documents_{chosen, rejected}, count_(2) {}

  [[nodiscard]] std::span<const DocumentSpan> documents() const {
    return std::span(documents_).first(count_);
  }
  [[nodiscard]] int64_t begin() const { return documents_[0].begin; }
  [[nodiscard]] int64_t tokens() const;

  /// Truncates it for rows of `seq` tokens, if that is its fate. Running text is always split. A preference
  /// must share one row, so it is dropped where a document would be split.
  Fate fit(const Corpus& corpus, int64_t seq, LongRows long_rows);

  static bool is_kept(Fate fate) { return fate != Fate::truncated_to_nothing && fate != Fate::dropped; }

 private:
  std::array<DocumentSpan, 2> documents_;
  size_t count_;
};

/// Those that `options` takes, of the documents that hold any of the tokens [begin, end).
std::vector<CorpusRecord> records_in(const Corpus& corpus, const PackingOptions& options, int64_t begin,
                                     int64_t end);

}  // namespace weft::train
