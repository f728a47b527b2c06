#include "weft/ops/attention/tile_lists.h"

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace weft::ops {
namespace {

/// A row of the list, as the device holds it.
struct ListedTile {
  int32_t begin;
  int32_t end;
  int32_t origin;
};

Tensor list_tiles(const PackedLayout& layout, int64_t height, TileLists::Heaviest heaviest) {
  const std::vector<int64_t>& boundaries = layout.boundaries();
  std::vector<ListedTile> tiles;
  for (size_t i = 1; i < boundaries.size(); ++i) {
    const auto begin = static_cast<int32_t>(boundaries[i - 1]);
    const auto end = static_cast<int32_t>(boundaries[i]);
    for (int64_t origin = 0; origin < end - begin; origin += height)
      tiles.push_back({begin, end, static_cast<int32_t>(origin)});
  }
  std::ranges::stable_sort(tiles, std::greater(), [&](const ListedTile& tile) {
    return heaviest == TileLists::Heaviest::last ? tile.origin : tile.end - tile.begin - tile.origin;
  });
  return Tensor::from_bytes(std::as_bytes(std::span(tiles)), {std::ssize(tiles), 3}, i32,
                            layout.positions().device());
}

}  // namespace

const Tensor& TileLists::of(const PackedLayout& layout, int64_t height, Heaviest heaviest) {
  TileLists& own = *layout.tile_lists_;
  const std::scoped_lock lock(own.mutex_);
  Tensor& list = own.lists_[{height, heaviest}];
  if (!list.defined()) list = list_tiles(layout, height, heaviest);
  return list;
}

}  // namespace weft::ops
