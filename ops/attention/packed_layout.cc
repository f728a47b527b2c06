#include "weft/ops/attention/packed_layout.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "weft/dsl/error.h"

namespace weft::ops {
namespace {

Tensor upload(const std::vector<int32_t>& values, Shape shape, Device device) {
  return Tensor::from_bytes(std::as_bytes(std::span(values)), std::move(shape), i32, device);
}

}  // namespace

PackedLayout::PackedLayout(std::vector<int64_t> boundaries, Device device)
    : boundaries_(std::move(boundaries)),
      tile_lists_(std::make_shared<decltype(tile_lists_)::element_type>()) {
  if (boundaries_.empty() || boundaries_.front() != 0)
    throw ValueError("PackedLayout: the boundaries need to start at 0");
  if (const auto fall = std::ranges::adjacent_find(boundaries_, std::greater()); fall != boundaries_.end()) {
    throw ValueError(absl::StrCat("PackedLayout: the boundaries fall from ", fall[0], " to ", fall[1]));
  }
  if (tokens() > std::numeric_limits<int32_t>::max()) {
    throw ValueError(absl::StrCat("PackedLayout: got ", tokens(), " tokens, needs fewer than 2^31"));
  }
  std::vector<int32_t> positions(tokens());
  for (size_t i = 1; i < boundaries_.size(); ++i) {
    std::iota(positions.begin() + boundaries_[i - 1], positions.begin() + boundaries_[i], 0);
    longest_ = std::max(longest_, boundaries_[i] - boundaries_[i - 1]);
  }
  positions_ = upload(positions, {tokens()}, device);
}

const Tensor& PackedLayout::tile_list(int64_t height, Heaviest heaviest) const {
  Tensor& known = (*tile_lists_)[{height, heaviest}];
  if (known.defined()) return known;

  struct Entry {
    int64_t begin;
    int64_t end;
    int64_t origin;
  };
  std::vector<Entry> entries;
  for (size_t i = 1; i < boundaries_.size(); ++i) {
    for (int64_t origin = 0; origin < boundaries_[i] - boundaries_[i - 1]; origin += height) {
      entries.push_back({boundaries_[i - 1], boundaries_[i], origin});
    }
  }
  std::ranges::stable_sort(entries, std::greater(), [&](const Entry& entry) {
    return heaviest == Heaviest::last ? entry.origin : entry.end - entry.begin - entry.origin;
  });
  std::vector<int32_t> fields;
  for (const auto& [begin, end, origin] : entries) {
    for (const int64_t field : {begin, end, origin}) fields.push_back(static_cast<int32_t>(field));
  }
  return known = upload(fields, {std::ssize(entries), 3}, positions_.device());
}

}  // namespace weft::ops
