#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Consecutive groups of a matrix's rows, whose sizes stay on the device.
class RowGroups {
 public:
  RowGroups() = default;
  /// Group g is rows [offsets[g], offsets[g + 1]). `offsets` is i32, never falls, and runs from 0 to
  /// `rows`; the caller vouches for that.
  RowGroups(Tensor offsets, int64_t rows);

  [[nodiscard]] const Tensor& offsets() const { return offsets_; }
  [[nodiscard]] int64_t count() const { return offsets_.size(0) - 1; }
  [[nodiscard]] int64_t rows() const { return rows_; }

  /// The tiles of `height` rows that cover the groups, listed on the device at first use: see
  /// `group_tiles` in tiling.h.
  [[nodiscard]] const Tensor& tile_list(int64_t height) const;

  /// i32 [groups, 3]: each group's number, begin and end, the longest first. Made on the device at first use.
  [[nodiscard]] const Tensor& by_length() const;

 private:
  struct Lists {
    std::map<int64_t, Tensor> tiles;
    Tensor by_length;
  };
  Tensor offsets_;
  int64_t rows_ = 0;
  std::shared_ptr<Lists> lists_;
};

}  // namespace weft::ops
