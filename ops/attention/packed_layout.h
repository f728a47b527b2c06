#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

class TileLists;

/// Documents packed end to end, as for variable-length attention. Each is its own sequence, from position 0.
class PackedLayout {
 public:
  /// An absent layout, which no operator takes.
  PackedLayout() = default;
  /// `boundaries` are the cumulative lengths (cu_seqlens): they never decrease, and run from 0 to the token
  /// count. Empty documents are valid.
  PackedLayout(std::vector<int64_t> boundaries, Device device);

  [[nodiscard]] const std::vector<int64_t>& boundaries() const { return boundaries_; }
  [[nodiscard]] int64_t tokens() const { return boundaries_.back(); }
  /// The tokens of the longest document.
  [[nodiscard]] int64_t longest() const { return longest_; }
  /// i32 [tokens]: each token's position in its document.
  [[nodiscard]] const Tensor& positions() const { return positions_; }

 private:
  friend class TileLists;

  std::vector<int64_t> boundaries_{0};
  int64_t longest_ = 0;
  Tensor positions_;
  std::shared_ptr<TileLists> tile_lists_;
};

}  // namespace weft::ops
