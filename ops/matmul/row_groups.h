#pragma once

#include <cstdint>
#include <memory>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

class GroupLists;

/// Consecutive groups of a matrix's rows, whose sizes stay on the device. Its copies share the tile lists
/// that grouped GEMMs derive from it, so use them on one stream.
class RowGroups {
 public:
  RowGroups() = default;
  /// Group g is rows [offsets[g], offsets[g + 1]). `offsets` is i32, never decreases, and runs from 0 to
  /// `rows`; this is not checked.
  RowGroups(Tensor offsets, int64_t rows);

  [[nodiscard]] const Tensor& offsets() const { return offsets_; }
  [[nodiscard]] int64_t count() const { return offsets_.size(0) - 1; }
  [[nodiscard]] int64_t rows() const { return rows_; }

 private:
  friend class GroupLists;
  Tensor offsets_;
  int64_t rows_ = 0;
  std::shared_ptr<GroupLists> lists_;
};

}  // namespace weft::ops
