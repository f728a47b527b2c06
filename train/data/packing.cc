#include "weft/train/data/packing.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::train {

PackedRows::PackedRows(Corpus corpus, int64_t seq) : corpus_(std::move(corpus)) {
  if (seq < 1) throw ValueError(absl::StrCat("PackedRows: seq is ", seq, ", needs at least 1"));
  // Each piece goes into the fullest row that has room for it.
  std::multimap<int64_t, size_t> rows_by_room;
  const auto place = [&](const Piece& piece) {
    const int64_t length = piece.end - piece.begin;
    auto fit = rows_by_room.lower_bound(length);
    if (fit == rows_by_room.end()) {
      fit = rows_by_room.emplace(seq, rows_.size());
      rows_.emplace_back();
    }
    const auto [room, row] = *fit;
    rows_by_room.erase(fit);
    rows_[row].push_back(piece);
    if (room > length) rows_by_room.emplace(room - length, row);
  };
  const auto has_target = [&](const Piece& piece) {
    for (int64_t position = piece.begin; position < piece.end; ++position) {
      if (target(piece, position) != kIgnored) return true;
    }
    return false;
  };

  int64_t begin = 0;
  for (const int64_t document_end : corpus_.ends()) {
    while (begin < document_end) {
      const int64_t end = begin + std::min(seq, document_end - begin);
      if (const Piece piece{begin, end, end == document_end}; has_target(piece)) place(piece);
      begin = end;
    }
  }
}

int32_t PackedRows::target(const Piece& piece, int64_t position) const {
  return piece.ends_document && position + 1 == piece.end ? kIgnored : corpus_.labels()[position + 1];
}

Batch PackedRows::batch(std::span<const int64_t> rows) const {
  Batch batch;
  for (const int64_t row : rows) {
    for (const Piece& piece : rows_.at(row)) {
      for (int64_t position = piece.begin; position < piece.end; ++position) {
        batch.ids.push_back(corpus_.ids()[position]);
        batch.labels.push_back(target(piece, position));
      }
      batch.documents.push_back(batch.tokens());
    }
    batch.rows.push_back(batch.tokens());
  }
  return batch;
}

ShuffledBatches::ShuffledBatches(const PackedRows& rows, int64_t batch_rows, uint64_t seed)
    : rows_(&rows), batch_rows_(batch_rows), seed_(seed), order_(rows.size()) {
  if (rows.size() == 0 || batch_rows < 1) {
    throw ValueError(
        absl::StrCat("ShuffledBatches: cannot take batches of ", batch_rows, " from ", rows.size(), " rows"));
  }
  shuffle();
}

Batch ShuffledBatches::next() {
  if (taken_ == rows_->size()) shuffle();
  const int64_t count = std::min(batch_rows_, rows_->size() - taken_);
  return rows_->batch(std::span(order_).subspan(std::exchange(taken_, taken_ + count), count));
}

void ShuffledBatches::shuffle() {
  std::seed_seq seeds{seed_, seed_ >> 32, passes_++};
  std::mt19937_64 random(seeds);
  std::iota(order_.begin(), order_.end(), 0);
  // The order that std::shuffle gives differs between standard libraries.
  for (size_t left = order_.size(); left > 1; --left) std::swap(order_[left - 1], order_[random() % left]);
  taken_ = 0;
}

}  // namespace weft::train
