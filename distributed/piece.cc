#include "weft/distributed/piece.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::distributed {
namespace {

int64_t total_size(const std::vector<Interval>& intervals) {
  int64_t total = 0;
  for (const Interval& interval : intervals) total += interval.size();
  return total;
}

bool fits(const Cut& cut, const Shape& whole, const MeshShape& mesh) {
  if (cut.axis < Axis::expert || cut.dimension < 0 || cut.dimension >= std::ssize(whole) ||
      std::ssize(cut.intervals) != mesh.size(cut.axis)) {
    return false;
  }
  std::multiset<std::pair<int64_t, int64_t>> all;
  for (const std::vector<Interval>& held : cut.intervals) {
    if (total_size(held) != total_size(cut.intervals.front())) return false;
    for (const auto& [begin, end] : held) all.emplace(begin, end);
  }
  int64_t covered = 0;
  for (const auto& [begin, end] : all) {
    if (begin != covered || end < begin) return false;
    covered = end;
  }
  return covered >= whole[cut.dimension];
}

/// The intervals of one dimension, end to end, with zeros for what lies past its end.
Tensor take(const Tensor& from, int dimension, const std::vector<Interval>& intervals) {
  Shape shape = from.shape();
  shape[dimension] = total_size(intervals);
  Tensor taken = Tensor::zeros(shape, from.dtype(), from.device());
  int64_t at = 0;
  for (const Interval& interval : intervals) {
    if (const int64_t end = std::min(interval.end, from.size(dimension)); end > interval.begin)
      ops::copy(from.slice(dimension, interval.begin, end),
                taken.slice(dimension, at, at + end - interval.begin));
    at += interval.size();
  }
  return taken;
}

}  // namespace

Cut Cut::evenly(Axis axis, int ranks, int dimension, const std::vector<int64_t>& sections) {
  if (ranks < 1) throw ValueError(absl::StrCat("a cut is among ", ranks, " ranks, needs at least 1"));
  Cut cut{axis, dimension, std::vector<std::vector<Interval>>(ranks)};
  int64_t begin = 0;
  for (const int64_t& section : sections) {
    if (section % ranks != 0 && &section != &sections.back()) {
      throw ShapeError(
          absl::StrCat(ranks, " ranks cannot divide ", section, ", of the sections ", to_string(sections)));
    }
    const int64_t part = ceil_div(section, ranks);
    for (int rank = 0; rank < ranks; ++rank)
      cut.intervals[rank].push_back({begin + rank * part, begin + (rank + 1) * part});
    begin += section;
  }
  return cut;
}

bool Distribution::is_cut_along(Axis axis) const { return std::ranges::count(cuts, axis, &Cut::axis) > 0; }

std::vector<Axis> Distribution::sharding_axes() const {
  if (!fully_sharded) return {};
  if (is_cut_along(Axis::expert)) return {Axis::shard};
  return {Axis::shard, Axis::expert};
}

std::vector<Axis> Distribution::copy_axes() const {
  std::vector<Axis> axes;
  for (const Axis axis : kAxes) {
    if (!is_cut_along(axis) && std::ranges::count(sharding_axes(), axis) == 0) axes.push_back(axis);
  }
  return axes;
}

Piece::Piece(Shape whole, Distribution distribution, const MeshShape& mesh, int rank)
    : whole_(std::move(whole)), distribution_(std::move(distribution)), slice_(whole_) {
  for (const int64_t size : whole_) held_.push_back({{0, size}});
  const std::vector<Cut>& cuts = distribution_.cuts;
  for (const Cut& cut : cuts) {
    if (!fits(cut, whole_, mesh) || std::ranges::count(cuts, cut.axis, &Cut::axis) > 1 ||
        std::ranges::count(cuts, cut.dimension, &Cut::dimension) > 1) {
      throw ShapeError(absl::StrCat("a cut of dimension ", cut.dimension, " among ", cut.intervals.size(),
                                    " ranks does not fit the shape ", to_string(whole_), " on ",
                                    to_string(mesh)));
    }
    held_[cut.dimension] = cut.intervals[mesh.coordinate(rank, cut.axis)];
    slice_[cut.dimension] = total_size(held_[cut.dimension]);
  }
  int index = 0;
  for (const Axis axis : distribution_.sharding_axes()) {
    index = index * mesh.size(axis) + mesh.coordinate(rank, axis);
    shard_count_ *= mesh.size(axis);
  }
  const int64_t size = ceil_div(element_count(slice_), shard_count_);
  flat_ = {index * size, (index + 1) * size};
  is_first_copy_ = std::ranges::all_of(distribution_.copy_axes(),
                                       [&](Axis axis) { return mesh.coordinate(rank, axis) == 0; });
}

Shape Piece::shape() const { return shard_count_ == 1 ? slice_ : Shape{flat_.size()}; }

void Piece::for_each_run(const std::function<void(const Run&)>& visit) const {
  Run open;
  const auto add = [&](int64_t in_whole, int64_t in_slice, int64_t count) {
    const int64_t begin = std::max(in_slice, flat_.begin);
    const Run run{in_whole + begin - in_slice, begin - flat_.begin,
                  std::min(in_slice + count, flat_.end) - begin};
    if (run.count <= 0) return;
    if (open.count > 0 && run.in_whole == open.in_whole + open.count &&
        run.in_piece == open.in_piece + open.count) {
      open.count += run.count;
    } else if (const Run done = std::exchange(open, run); done.count > 0) {
      visit(done);
    }
  };

  // Whatever follows the last cut dimension is contiguous in both.
  int last = -1;
  for (const Cut& cut : distribution_.cuts) last = std::max(last, cut.dimension);
  const int64_t block = element_count(Shape(whole_.begin() + last + 1, whole_.end()));
  const std::function<void(int, int64_t, int64_t)> walk = [&](int d, int64_t in_whole, int64_t in_slice) {
    in_whole *= whole_[d];
    in_slice *= slice_[d];
    for (const Interval& interval : held_[d]) {
      const int64_t real = std::min(interval.end, whole_[d]) - interval.begin;
      if (d == last) add((in_whole + interval.begin) * block, in_slice * block, real * block);
      for (int64_t i = 0; d < last && i < real; ++i) walk(d + 1, in_whole + interval.begin + i, in_slice + i);
      in_slice += interval.size();
    }
  };
  if (last < 0) {
    add(0, 0, block);
  } else {
    walk(0, 0, 0);
  }
  if (open.count > 0) visit(open);
}

Tensor Piece::cut_from(const Tensor& whole) const {
  ops::Check("cut_from").shape("the tensor", whole, whole_);
  Tensor slice = whole;
  for (const Cut& cut : distribution_.cuts) {
    if (cut.intervals.size() > 1) slice = take(slice, cut.dimension, held_[cut.dimension]);
  }
  slice = ops::contiguous(slice);
  return shard_count_ == 1 ? slice : take(slice.reshape({slice.elements()}), 0, {flat_});
}

}  // namespace weft::distributed
