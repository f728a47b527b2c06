#include "weft/train/data/batch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>
#include <span>

#include "weft/dsl/error.h"
#include "weft/train/data/corpus.h"

namespace weft::train {

int64_t Batch::targets() const { return std::ssize(labels) - std::ranges::count(labels, kIgnored); }

Batch Batch::share(int64_t rank, int64_t ranks) const {
  if (rank < 0 || rank >= ranks) throw ValueError(absl::StrCat("Batch::share: rank ", rank, " of ", ranks));
  Batch own;
  for (int64_t row = rank; row < row_count(); row += ranks) {
    const int64_t begin = rows[row];
    const int64_t end = rows[row + 1];
    for (auto next = std::ranges::upper_bound(documents, begin); next != documents.end() && *next <= end;
         ++next)
      own.documents.push_back(own.tokens() + *next - begin);
    own.ids.insert(own.ids.end(), ids.begin() + begin, ids.begin() + end);
    own.labels.insert(own.labels.end(), labels.begin() + begin, labels.begin() + end);
    own.rows.push_back(own.tokens());
  }
  return own;
}

Batch random_batch(int64_t rows, int64_t seq, int64_t vocabulary, uint64_t seed) {
  std::mt19937_64 random(seed);
  Batch batch;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<int32_t> ids(seq + 1);
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % vocabulary);
    batch.ids.insert(batch.ids.end(), ids.begin(), ids.end() - 1);
    batch.labels.insert(batch.labels.end(), ids.begin() + 1, ids.end());
    batch.documents.push_back(batch.tokens());
    batch.rows.push_back(batch.tokens());
  }
  return batch;
}

MicroBatch::MicroBatch(const Batch& batch, int64_t begin, int64_t end, Device device) {
  if (begin < 0 || begin > end || end > batch.row_count()) {
    throw ValueError(
        absl::StrCat("MicroBatch: rows ", begin, " to ", end, " of a batch with ", batch.row_count()));
  }
  if (batch.labels.size() != batch.ids.size() || batch.rows.front() != 0 ||
      batch.rows.back() != batch.tokens() || !std::ranges::is_sorted(batch.rows)) {
    throw ShapeError(absl::StrCat("MicroBatch: the batch has ", batch.tokens(), " ids, ", batch.labels.size(),
                                  " labels and the row boundaries ", to_string(batch.rows)));
  }
  const int64_t first = batch.rows[begin];
  const int64_t tokens = batch.rows[end] - first;
  const auto upload = [&](std::span<const int32_t> values) {
    return Tensor::from_bytes(std::as_bytes(values.subspan(first, tokens)), {tokens}, i32, device);
  };
  const auto inside = [&](const std::vector<int64_t>& boundaries) {
    std::vector<int64_t> kept;
    for (const int64_t boundary : boundaries) {
      if (boundary >= first && boundary <= first + tokens) kept.push_back(boundary - first);
    }
    return kept;
  };
  ids = upload(batch.ids);
  labels = upload(batch.labels);
  const std::vector<int64_t> own_rows = inside(batch.rows);
  rows = Tensor::from_integers(own_rows, {std::ssize(own_rows)}, i32, device);
  layout = ops::PackedLayout(inside(batch.documents), device);
}

}  // namespace weft::train
