#include "weft/ops/matmul/row_groups.h"

#include <algorithm>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/ops/check.h"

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
    for (Scalar t : range(0, count, kTiles)) {
      const Tile m = (t + iota(kTiles).column()) * height;
      own.store({t, 0}, where(field < 2, where(field == 0, group, begin), where(field == 2, end, m)));
    }
    when(group == groups - 1, [&] { list.store_at({0, 0}, before + count); });
  }
}

}  // namespace

RowGroups::RowGroups(Tensor offsets, int64_t rows)
    : offsets_(std::move(offsets)), rows_(rows), lists_(std::make_shared<Lists>()) {
  Check check("RowGroups");
  check.tensor("offsets", offsets_, {Check::kAny}, i32);
  if (count() < 1)
    throw ShapeError(check.message("offsets has fewer than two entries, so there is no group"));
  if (rows < 0) throw ValueError(check.message("the number of rows is negative"));
}

const Tensor& RowGroups::tile_list(int64_t height) const {
  Tensor& known = lists_->tiles[height];
  if (!known.defined()) {
    // Each group ends in at most one tile that is not full.
    const Tensor list =
        Tensor::empty({1 + rows_ / height + std::min(count(), rows_), 4}, i32, offsets_.device());
    launch(list_row_tiles, offsets_, height, list);
    known = list;
  }
  return known;
}

const Tensor& RowGroups::by_length() const {
  if (!lists_->by_length.defined()) {
    const Tensor list = Tensor::empty({count(), 3}, i32, offsets_.device());
    launch(list_by_length, offsets_, list);
    lists_->by_length = list;
  }
  return lists_->by_length;
}

}  // namespace weft::ops
