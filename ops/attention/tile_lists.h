#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "weft/ops/attention/packed_layout.h"

namespace weft::ops {

/// The tiles that cover a layout's documents. The layout and its copies keep each list from its first use on.
class TileLists {
 public:
  /// Which end of a document has the most work: the last queries, or the first keys.
  enum class Heaviest : uint8_t { last, first };

  /// i32 [tiles, 3]: the document's begin and end and the tile's origin within it, for tiles of `height`
  /// tokens, those with the most work first.
  static const Tensor& of(const PackedLayout& layout, int64_t height, Heaviest heaviest);

 private:
  std::mutex mutex_;
  std::map<std::pair<int64_t, Heaviest>, Tensor> lists_;
};

}  // namespace weft::ops
