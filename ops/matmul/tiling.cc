#include "weft/ops/matmul/tiling.h"

namespace weft::ops {

using namespace dsl;

Tensor GemmRows::tiles(const GemmConfig& c) const {
  return grouped() ? GroupLists::tiles(groups, c.m) : Tensor();
}

std::vector<GemmConfig> GemmRows::configs(GemmKind kind, DType factors, int64_t n) const {
  const int64_t m = grouped() ? count() / groups.count() : count();
  return gemm_configs(matrix.device().info(), {kind, factors, m, n, matrix.size(1), sources.defined()});
}

void check_grouped_rows(Check& check, std::string_view name, const GemmRows& x, int64_t columns) {
  check.floats(name, x.matrix, {x.sources.defined() ? Check::kAny : x.groups.rows(), columns});
  check.present("groups", x.groups.offsets());
  if (x.sources.defined()) check.tensor("sources", x.sources, {x.groups.rows()}, i32);
}

Grid<StackTile> stack_tiles(const View& stack, const GemmConfig& c, Location location) {
  const Scalar down = ceil_div(stack.size(1), c.m);
  const Scalar across = ceil_div(stack.size(2), c.n);
  const Scalar count = stack.size(0) * down * across;
  const auto decode = [=](const Scalar& i) {
    const auto [row, column] = banded(i % (down * across), down, across, c.band);
    return StackTile{i / (down * across), row * c.m, column * c.n};
  };
  return Grid<StackTile>(count, count, decode, location).scheduled(c.schedule);
}

Grid<GroupTile> group_tiles(const In& list, const Scalar& columns, int64_t width, const GemmConfig& c,
                            Location location) {
  const Scalar down = list.at({0, 0});
  const Scalar across = ceil_div(columns, width);
  const auto decode = [=](const Scalar& i) {
    // A group's instances are consecutive, so this entry is one of the right group's.
    const In entry = list[1 + i / across];
    const Segment rows{entry.at({1}), entry.at({2})};
    // A band that reached into the next group would make both read their whole matrices once more.
    const auto [row, column] =
        banded(i - entry.at({3}) * across, ceil_div(rows.end - rows.begin, c.m), across, c.band);
    return GroupTile{entry.at({0}), rows, row * c.m, column * width};
  };
  return Grid<GroupTile>(down * across, (list.size(0) - 1) * across, decode, location).scheduled(c.schedule);
}

Grid<GroupTile> row_tiles(const std::optional<In>& list, const Scalar& rows, const Scalar& columns,
                          const GemmConfig& c, Location location) {
  if (list) return group_tiles(*list, columns, c.n, c, location);
  const Scalar across = ceil_div(columns, c.n);
  const Scalar count = ceil_div(rows, c.m) * across;
  const auto decode = [=](const Scalar& i) {
    return GroupTile{0, {0, rows}, i / across * c.m, i % across * c.n};
  };
  return Grid<GroupTile>(count, count, decode, location).scheduled(c.schedule);
}

GroupRows::GroupRows(const In& matrix, const std::optional<In>& sources, const Segment& rows)
    : view_(sources ? matrix : matrix.slice(rows)) {
  if (sources) sources_ = sources->slice(rows);
}

Tile GroupRows::index(const Scalar& first, int64_t count) const {
  // Past the group's end the index is -1, and that row loads as zeros.
  return sources_ ? sources_->load({first}, {count}, -1) : first;
}

}  // namespace weft::ops
