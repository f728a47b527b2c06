#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/train/data/batch.h"
#include "weft/train/data/corpus.h"

namespace weft::train {

/// A corpus packed into rows of at most `seq` tokens. A document that fits in a row is never cut. A longer
/// one is cut into pieces, each of which keeps the target of its last token. A piece with no target is
/// left out.
///
/// Blocks of a few hundred rows are packed apart, and again whenever a row is wanted, so only their row
/// counts are kept.
class PackedRows {
 public:
  PackedRows(Corpus corpus, int64_t seq);

  [[nodiscard]] int64_t size() const { return first_rows_.back(); }
  [[nodiscard]] const Corpus& corpus() const { return corpus_; }
  [[nodiscard]] Batch batch(std::span<const int64_t> rows) const;
  void append(std::span<const int64_t> rows, Batch& batch) const;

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
  /// What should follow each token of a piece, but a document's last.
  [[nodiscard]] std::vector<int32_t> targets(const Piece& piece) const;

  Corpus corpus_;
  int64_t seq_;
  /// Of each block, and then the count of all.
  std::vector<int64_t> first_rows_{0};
};

/// A corpus that is too large to encode before training starts, as windows that are encoded when they are
/// needed.
struct CorpusStream {
  /// Gets the message about a faulty row, which is left out unless this throws.
  using OnFault = std::function<void(const std::string&)>;

  int64_t windows = 0;
  /// For any `key`, the windows together hold the corpus once. The key decides what lies in which.
  std::function<Corpus(int64_t window, uint64_t key, const OnFault&)> read;
  uint64_t fingerprint = 0;
};

/// Endless batches. Each pass takes every row once, in an order that depends on the seed and the pass
/// alone. A batch never mixes two passes, so the last of a pass may be short.
class ShuffledBatches {
 public:
  ShuffledBatches(PackedRows rows, int64_t batch_rows, uint64_t seed);
  /// Packs and shuffles one window at a time.
  ShuffledBatches(CorpusStream stream, int64_t seq, int64_t batch_rows, uint64_t seed);

  /// A faulty row of a stream is a FileError until this is called, and from then on is left out.
  void skip_faults(CorpusStream::OnFault report) { on_fault_ = std::move(report); }

  Batch next();
  /// Makes `next` give what it would after `steps` calls. That is at once, but a stream is encoded again
  /// up to there.
  void seek(int64_t steps);

  /// In a pass. Of a stream it is an estimate.
  [[nodiscard]] int64_t rows() const { return pass_rows_; }
  /// A hash of the data's content.
  [[nodiscard]] std::string fingerprint() const;

 private:
  void start();
  void open(int64_t pass, int64_t window);
  /// Passes the rows of one step, and appends them to `batch` unless that is null.
  void advance(Batch* batch);

  /// Without `read`, `rows_` are its one window.
  CorpusStream stream_;
  CorpusStream::OnFault on_fault_ = [](const std::string& message) { throw FileError(message); };
  PackedRows rows_;
  int64_t seq_ = 0;
  int64_t batch_rows_;
  uint64_t seed_;
  int64_t pass_rows_ = 0;
  int64_t pass_ = 0;
  int64_t window_ = 0;
  int64_t taken_ = 0;
};

}  // namespace weft::train
