#include "weft/ops/attention/packed_layout.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/attention/tile_lists.h"

namespace weft::ops {

PackedLayout::PackedLayout(std::vector<int64_t> boundaries, Device device)
    : boundaries_(std::move(boundaries)), tile_lists_(std::make_shared<TileLists>()) {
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
  positions_ = Tensor::from_bytes(std::as_bytes(std::span(positions)), {tokens()}, i32, device);
}

}  // namespace weft::ops
