#include "weft/train/data/batch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>
#include <span>

#include "weft/dsl/error.h"
#include "weft/train/data/batch_rows.h"

namespace weft::train {
namespace {

void check_boundaries(const char* caller, const Batch& batch) {
  const auto spans_tokens = [&](const std::vector<int64_t>& boundaries) {
    return !boundaries.empty() && boundaries.front() == 0 && boundaries.back() == batch.tokens() &&
           std::ranges::is_sorted(boundaries);
  };
  const auto ends_document = [&](int64_t row) { return std::ranges::binary_search(batch.documents, row); };
  if (batch.labels.size() == batch.ids.size() && spans_tokens(batch.rows) && spans_tokens(batch.documents) &&
      std::ranges::all_of(batch.rows, ends_document)) {
    return;
  }
  throw ShapeError(absl::StrCat(caller, ": the batch has ", batch.tokens(), " ids, ", batch.labels.size(),
                                " labels, the row boundaries ", to_string(batch.rows),
                                " and the document boundaries ", to_string(batch.documents),
                                "; it needs a label for each id, and boundaries from 0 to that count, with "
                                "whole documents in each row"));
}

}  // namespace

int64_t Batch::targets() const { return std::ssize(labels) - std::ranges::count(labels, kIgnored); }

Batch Batch::share(int64_t rank, int64_t ranks) const {
  if (rank < 0 || rank >= ranks) throw ValueError(absl::StrCat("Batch::share: rank ", rank, " of ", ranks));
  check_boundaries("Batch::share", *this);
  return rows_of(*this, rank, row_count(), ranks);
}

Batch rows_of(const Batch& batch, int64_t begin, int64_t end, int64_t step) {
  Batch own;
  for (int64_t row = begin; row < end; row += step) {
    const int64_t first = batch.rows[row];
    const int64_t last = batch.rows[row + 1];
    for (auto next = std::ranges::upper_bound(batch.documents, first);
         next != batch.documents.end() && *next <= last; ++next)
      own.documents.push_back(own.tokens() + *next - first);
    own.ids.insert(own.ids.end(), batch.ids.begin() + first, batch.ids.begin() + last);
    own.labels.insert(own.labels.end(), batch.labels.begin() + first, batch.labels.begin() + last);
    own.rows.push_back(own.tokens());
  }
  return own;
}

Batch random_batch(int64_t rows, int64_t seq, int64_t vocabulary, uint64_t seed) {
  if (rows < 0 || seq < 1 || vocabulary < 1 || vocabulary > INT32_MAX) {
    throw ValueError(absl::StrCat("random_batch: cannot draw ", rows, " rows of ", seq,
                                  " tokens from a vocabulary of ", vocabulary));
  }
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
  check_boundaries("MicroBatch", batch);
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
