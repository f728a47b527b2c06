#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Documents laid end to end. Each is its own sequence, from position 0.
class PackedLayout {
 public:
  /// Which end of a document has the most work: the last queries, or the first keys.
  enum class Heaviest : uint8_t { last, first };

  PackedLayout() = default;
  /// `boundaries` never falls, and runs from 0 to the token count. Empty documents are valid.
  PackedLayout(std::vector<int64_t> boundaries, Device device);

  [[nodiscard]] const std::vector<int64_t>& boundaries() const { return boundaries_; }
  [[nodiscard]] int64_t tokens() const { return boundaries_.back(); }
  [[nodiscard]] int64_t longest() const { return longest_; }
  /// i32 [tokens]: each token's position in its document.
  [[nodiscard]] const Tensor& positions() const { return positions_; }

  /// i32 [tiles, 3]: the document's begin and end and the tile's origin within it, for the tiles of
  /// `height` tokens that cover each document, those with the most work first.
  [[nodiscard]] const Tensor& tile_list(int64_t height, Heaviest heaviest) const;

 private:
  std::vector<int64_t> boundaries_{0};
  int64_t longest_ = 0;
  Tensor positions_;
  std::shared_ptr<std::map<std::pair<int64_t, Heaviest>, Tensor>> tile_lists_;
};

}  // namespace weft::ops
