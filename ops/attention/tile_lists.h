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

  /// A layout whose `offsets` (i32 [N+1], from 0 to `tokens`) stay on the device, so that making it neither
  /// copies nor waits. Its boundaries on the host give only the number of tokens. Without `positions` it
  /// serves attention and the delta rule alone, and `longest` matters only to the tuner. With them, no
  /// document may be longer.
  static PackedLayout layout_on_device(const Tensor& offsets, int64_t tokens, int64_t longest,
                                       const Tensor& positions = {});
  /// Such a layout's offsets, and an absent tensor for any other.
  static const Tensor& device_offsets(const PackedLayout& layout) { return layout.tile_lists_->offsets_; }

 private:
  Tensor offsets_;
  std::mutex mutex_;
  std::map<std::pair<int64_t, Heaviest>, Tensor> lists_;
};

}  // namespace weft::ops
