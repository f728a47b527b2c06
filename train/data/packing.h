#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "weft/train/data/batch.h"
#include "weft/train/data/corpus.h"

namespace weft::train {

/// What happens to a record that is longer than a sequence. Running text is always split.
enum class LongRows : uint8_t { split, truncate, drop };

struct PackingOptions {
  LongRows long_rows = LongRows::split;
  /// Whether each record is a preference pair: two documents, which then follow each other in one row. Pairs
  /// that do not fit are dropped, unless `long_rows` truncates them.
  bool pairs = false;
  /// If it is given, only the records for whose number it holds are packed. Threads may call it at once.
  std::function<bool(int64_t record)> takes;
};

/// A corpus packed into sequences (rows) of at most `seq` tokens. A document that fits in a row is never cut.
/// By default a longer one is cut into pieces, each of which keeps the target of its last token. A piece with
/// no target is left out.
///
/// Blocks of a few hundred rows are packed apart, and again whenever a row is wanted, so only their row
/// counts are kept.
class PackedRows {
 public:
  PackedRows(Corpus corpus, int64_t seq, PackingOptions options = {});

  /// The count of rows.
  [[nodiscard]] int64_t size() const { return first_rows_.back(); }
  [[nodiscard]] int64_t seq() const { return seq_; }
  /// No row has more tokens. It is below `seq` for a small corpus.
  [[nodiscard]] int64_t longest_row() const { return std::min(seq_, corpus_.tokens()); }
  [[nodiscard]] const Corpus& corpus() const { return corpus_; }
  [[nodiscard]] const PackingOptions& options() const { return options_; }
  /// The rows with these numbers, as a batch of their own or at the end of another.
  [[nodiscard]] Batch batch(std::span<const int64_t> rows) const;
  void append(std::span<const int64_t> rows, Batch& batch) const;
  /// For each document of that batch, the number of the corpus's document that it is, or is a piece of.
  [[nodiscard]] std::vector<int64_t> document_numbers(std::span<const int64_t> rows) const;

 private:
  struct Piece {
    int64_t begin;
    int64_t end;
    bool ends_document;
    /// Within the block.
    int64_t row = 0;
  };

  /// The pieces that begin in a block.
  [[nodiscard]] std::vector<Piece> pack(int64_t block) const;
  /// Calls `visit` with the pieces of each row.
  void for_each_row(std::span<const int64_t> rows,
                    const std::function<void(std::span<const Piece>)>& visit) const;
  /// What should follow each token of a piece, but a document's last.
  [[nodiscard]] std::vector<int32_t> targets(const Piece& piece) const;

  Corpus corpus_;
  int64_t seq_;
  PackingOptions options_;
  /// The first row of each block, and then the count of all rows.
  std::vector<int64_t> first_rows_{0};
};

}  // namespace weft::train
