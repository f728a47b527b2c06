#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/train/data/batch.h"
#include "weft/train/data/corpus.h"

namespace weft::train {

/// A corpus packed into rows of at most `seq` tokens. A document that fits in a row is never cut. A longer
/// one is cut into pieces, each of which keeps the target of its last token. A piece with no target is
/// left out.
class PackedRows {
 public:
  PackedRows(Corpus corpus, int64_t seq);

  [[nodiscard]] int64_t size() const { return std::ssize(rows_); }
  [[nodiscard]] Batch batch(std::span<const int64_t> rows) const;

 private:
  struct Piece {
    int64_t begin;
    int64_t end;
    bool ends_document;
  };

  /// What should follow the token at `position` of a piece.
  [[nodiscard]] int32_t target(const Piece& piece, int64_t position) const;

  Corpus corpus_;
  std::vector<std::vector<Piece>> rows_;
};

/// Endless batches. Each pass takes every row once, in an order that depends on the seed and the pass
/// alone. A batch never mixes two passes, so the last of a pass may be short.
class ShuffledBatches {
 public:
  /// `rows` must outlive this.
  ShuffledBatches(const PackedRows& rows, int64_t batch_rows, uint64_t seed);

  Batch next();

 private:
  void shuffle();

  const PackedRows* rows_;
  int64_t batch_rows_;
  uint64_t seed_;
  uint64_t passes_ = 0;
  std::vector<int64_t> order_;
  int64_t taken_ = 0;
};

}  // namespace weft::train
