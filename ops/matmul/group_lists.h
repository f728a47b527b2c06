// Lists that tell a kernel's instances which group to work on. They are made on the device at first use, and
// the copies of a RowGroups share them.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "weft/ops/matmul/row_groups.h"

namespace weft::ops {

class GroupLists {
 public:
  /// i32 [1 + most tiles, 4], for the tiles of `height` rows that cover the groups. Row 0 starts with their
  /// number. Each further row is one tile's: its group, the group's begin and end, and the group's first
  /// tile.
  static const Tensor& tiles(const RowGroups& groups, int64_t height);

  /// i32 [groups, 3]: each group's number, begin and end, the longest first.
  static const Tensor& by_length(const RowGroups& groups);

 private:
  std::mutex mutex_;
  std::map<int64_t, Tensor> tiles_;
  Tensor by_length_;
};

}  // namespace weft::ops
