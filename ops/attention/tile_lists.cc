#include "weft/ops/attention/tile_lists.h"

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "weft/ops/attention/device_layout.h"

namespace weft::ops {
namespace {

/// A row of the list, as the device holds it.
struct ListedTile {
  int32_t begin;
  int32_t end;
  int32_t origin;
};

Tensor list_tiles(const PackedLayout& layout, int64_t height, TileLists::Heaviest heaviest) {
  if (const Tensor& offsets = TileLists::device_offsets(layout); offsets.defined())
    return sort_tiles(cut_documents(offsets, layout.tokens(), height), heaviest == TileLists::Heaviest::last);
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

PackedLayout TileLists::layout_on_device(const Tensor& offsets, int64_t tokens, int64_t longest,
                                         const Tensor& positions) {
  PackedLayout layout;
  layout.boundaries_ = {0, tokens};
  layout.longest_ = longest;
  layout.positions_ = positions.defined() ? positions : Tensor::unbacked({tokens}, i32, offsets.device());
  layout.tile_lists_ = std::make_shared<TileLists>();
  layout.tile_lists_->offsets_ = offsets;
  return layout;
}

const Tensor& TileLists::of(const PackedLayout& layout, int64_t height, Heaviest heaviest) {
  TileLists& own = *layout.tile_lists_;
  const std::scoped_lock lock(own.mutex_);
  Tensor& list = own.lists_[{height, heaviest}];
  if (!list.defined()) list = list_tiles(layout, height, heaviest);
  return list;
}

}  // namespace weft::ops
