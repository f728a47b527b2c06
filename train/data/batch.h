#pragma once

#include <cstdint>
#include <vector>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/attention/packed_layout.h"
#include "weft/train/data/corpus.h"

namespace weft::train {

/// A batch of packed sequences on the host, laid end to end with no padding. Here and in the other headers of
/// train/, a row is one sequence of a batch, which holds one or more documents.
struct Batch {
  std::vector<int32_t> ids;
  /// Already shifted: labels[t] is what should follow ids[t], or `kIgnored`.
  std::vector<int32_t> labels;
  /// Boundaries, from 0 to the token count. Each boundary of a row is also one of a document.
  std::vector<int64_t> documents{0};
  std::vector<int64_t> rows{0};

  [[nodiscard]] int64_t tokens() const { return std::ssize(ids); }
  [[nodiscard]] int64_t row_count() const { return std::ssize(rows) - 1; }
  /// The labels that count.
  [[nodiscard]] int64_t targets() const;
  /// The rows that go to one of `ranks`, round-robin. There may be none.
  [[nodiscard]] Batch share(int64_t rank, int64_t ranks) const;
};

/// Full rows of one document each, of uniform ids, for tuning and benchmarks.
Batch random_batch(int64_t rows, int64_t seq, int64_t vocabulary, uint64_t seed);

/// Some rows of a batch, on a device.
struct MicroBatch {
  /// Uploads the rows [begin, end).
  MicroBatch(const Batch& batch, int64_t begin, int64_t end, Device device);

  /// i32 [tokens].
  Tensor ids;
  Tensor labels;
  /// The rows' boundaries: i32 [rows + 1].
  Tensor rows;
  ops::PackedLayout layout;
};

}  // namespace weft::train
