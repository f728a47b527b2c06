#include "weft/ops/matmul/group_lists.h"

#include <algorithm>

#include "weft/jit/launch.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kGroups = 128;

/// Those of kGroups groups from `first`. Past the last group they are not positive.
Tile lengths(const In& offsets, const Scalar& first) {
  return offsets.load({first + 1}, {kGroups}) - offsets.load({first}, {kGroups});
}

void list_by_length(In offsets, Out list) {
  const Scalar groups = offsets.size(0) - 1;
  for (Scalar group : grid(groups).warps(1)) {
    const Scalar begin = offsets.at({group});
    const Scalar end = offsets.at({group + 1});
    Scalar place = 0;
    for (Scalar g : range(0, groups, kGroups)) {
      const Tile others = lengths(offsets, g);
      place += sum(where(g + iota(kGroups) < group, others >= end - begin, others > end - begin));
    }
    list[place].store({0}, where(iota(4) == 0, group, where(iota(4) == 1, begin, end)));
  }
}

void list_row_tiles(In offsets, Scalar height, Out list) {
  constexpr int64_t kTiles = 32;
  const Scalar groups = offsets.size(0) - 1;
  for (Scalar group : grid(groups).warps(1)) {
    Scalar before = 0;
    for (Scalar g : range(0, group, kGroups)) {
      before += sum(where(g + iota(kGroups) < group, ceil_div(lengths(offsets, g), height), 0));
    }
    const Scalar begin = offsets.at({group});
    const Scalar end = offsets.at({group + 1});
    const Scalar count = ceil_div(end - begin, height);
    const Out own = list.slice({1 + before, 1 + before + count});
    const Tile field = iota(4);
    const Tile entry = where(field < 2, where(field == 0, group, begin), where(field == 2, end, before));
    for (Scalar t : range(0, count, kTiles)) own.store({t, 0}, entry.broadcast({kTiles, 4}));
    when(group == groups - 1, [&] { list.store_at({0, 0}, before + count); });
  }
}

}  // namespace

const Tensor& GroupLists::tiles(const RowGroups& groups, int64_t height) {
  const std::scoped_lock lock(groups.lists_->mutex_);
  Tensor& known = groups.lists_->tiles_[height];
  if (!known.defined()) {
    // Each group ends in at most one tile that is not full.
    const int64_t most = groups.rows() / height + std::min(groups.count(), groups.rows());
    const Tensor list = Tensor::empty({1 + most, 4}, i32, groups.offsets().device());
    launch(list_row_tiles, groups.offsets(), height, list);
    known = list;
  }
  return known;
}

const Tensor& GroupLists::by_length(const RowGroups& groups) {
  const std::scoped_lock lock(groups.lists_->mutex_);
  Tensor& known = groups.lists_->by_length_;
  if (!known.defined()) {
    const Tensor list = Tensor::empty({groups.count(), 3}, i32, groups.offsets().device());
    launch(list_by_length, groups.offsets(), list);
    known = list;
  }
  return known;
}

}  // namespace weft::ops
