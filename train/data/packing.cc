#include "weft/train/data/packing.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/train/data/ordered_tasks.h"
#include "weft/train/data/records.h"

namespace weft::train {
namespace {

/// A block has the tokens of so many full rows. Fewer would leave more rows part empty.
constexpr int64_t kBlockRows = 256;
constexpr int64_t kBlocksInTask = 256;
constexpr int64_t kMaxSeq = INT32_MAX;

}  // namespace

PackedRows::PackedRows(Corpus corpus, int64_t seq, PackingOptions options)
    : corpus_(std::move(corpus)), seq_(std::min(seq, kMaxSeq)), options_(std::move(options)) {
  if (seq < 1) throw ValueError(absl::StrCat("PackedRows: seq is ", seq, ", needs at least 1"));
  OrderedTasks<std::vector<int64_t>> tasks([&](const std::vector<int64_t>& counts) {
    for (const int64_t count : counts) first_rows_.push_back(size() + count);
  });
  const int64_t blocks = ceil_div(corpus_.tokens(), kBlockRows * seq_);
  for (int64_t first = 0; first < blocks; first += kBlocksInTask) {
    const auto count_rows = [this, first, blocks] {
      std::vector<int64_t> counts;
      for (int64_t block = first; block < std::min(first + kBlocksInTask, blocks); ++block) {
        int64_t& count = counts.emplace_back();
        for (const Piece& piece : pack(block)) count = std::max(count, piece.row + 1);
      }
      return counts;
    };
    tasks.add(count_rows, /*is_small=*/blocks < kBlocksInTask);
  }
  tasks.finish();
}

std::vector<PackedRows::Piece> PackedRows::pack(int64_t block) const {
  std::vector<Piece> pieces;
  int64_t rows = 0;
  // In order of their room. Each piece goes into the fullest that can take it.
  std::vector<std::pair<int64_t, int64_t>> open_rows;
  const auto find_row = [&](int64_t length) {
    const auto fit = std::ranges::lower_bound(open_rows, std::pair{length, int64_t{0}});
    const auto [room, row] = fit == open_rows.end() ? std::pair{seq_, rows++} : *fit;
    if (fit != open_rows.end()) open_rows.erase(fit);
    const std::pair left{room - length, row};
    if (room > length) open_rows.insert(std::ranges::lower_bound(open_rows, left), left);
    return row;
  };

  const int64_t first = block * kBlockRows * seq_;
  const int64_t last = first + kBlockRows * seq_;
  for (CorpusRecord& record : records_in(corpus_, options_, first, last)) {
    // Only a record that is split has pieces outside the block in which it begins.
    const CorpusRecord::Fate fate = record.fit(corpus_, seq_, options_.long_rows);
    if (fate != CorpusRecord::Fate::split) {
      if (!CorpusRecord::is_kept(fate) || record.begin() < first || record.tokens() < 2) continue;
      const int64_t row = find_row(record.tokens());
      for (const DocumentSpan& document : record.documents())
        pieces.push_back({document.begin, document.end, true, row});
      continue;
    }
    const int64_t start = record.begin();
    const int64_t stop = start + record.tokens();
    const int64_t skipped = start < first ? ceil_div(first - start, seq_) * seq_ : 0;
    for (int64_t begin = start + skipped; begin < std::min(stop - 1, last); begin += seq_) {
      Piece piece{begin, std::min(begin + seq_, stop), begin + seq_ >= stop};
      if (corpus_.has_labels() && std::ranges::max(targets(piece)) == kIgnored) continue;
      piece.row = find_row(piece.end - piece.begin);
      pieces.push_back(piece);
    }
  }
  return pieces;
}

std::vector<int32_t> PackedRows::targets(const Piece& piece) const {
  return corpus_.labels(piece.begin + 1, piece.end + (piece.ends_document ? 0 : 1));
}

Batch PackedRows::batch(std::span<const int64_t> rows) const {
  Batch batch;
  append(rows, batch);
  return batch;
}

void PackedRows::for_each_row(std::span<const int64_t> rows,
                              const std::function<void(std::span<const Piece>)>& visit) const {
  int64_t packed = -1;
  std::vector<Piece> pieces;
  for (const int64_t row : rows) {
    if (row < 0 || row >= size()) throw ValueError(absl::StrCat("PackedRows: row ", row, " of ", size()));
    const int64_t block = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
    if (std::exchange(packed, block) != block) pieces = pack(block);
    std::vector<Piece> own;
    std::ranges::copy_if(pieces, std::back_inserter(own),
                         [&](const Piece& piece) { return piece.row == row - first_rows_[block]; });
    visit(own);
  }
}

void PackedRows::append(std::span<const int64_t> rows, Batch& batch) const {
  for_each_row(rows, [&](std::span<const Piece> pieces) {
    for (const Piece& piece : pieces) {
      std::ranges::copy(corpus_.ids(piece.begin, piece.end), std::back_inserter(batch.ids));
      std::ranges::copy(targets(piece), std::back_inserter(batch.labels));
      batch.labels.resize(batch.ids.size(), kIgnored);
      batch.documents.push_back(batch.tokens());
    }
    batch.rows.push_back(batch.tokens());
  });
}

std::vector<int64_t> PackedRows::document_numbers(std::span<const int64_t> rows) const {
  std::vector<int64_t> numbers;
  for_each_row(rows, [&](std::span<const Piece> pieces) {
    for (const Piece& piece : pieces)
      numbers.push_back(corpus_.documents(piece.begin, piece.end).front().index);
  });
  return numbers;
}

}  // namespace weft::train
