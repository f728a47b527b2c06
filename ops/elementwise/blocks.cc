#include "weft/ops/elementwise/blocks.h"

#include <algorithm>
#include <utility>

#include "weft/dsl/ir.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using Tensors = std::vector<Tensor>;

template <class View>
Tensors viewed(Tensors operands, const View& view) {
  for (Tensor& operand : operands) {
    if (operand.defined()) operand = view(operand);
  }
  return operands;
}

/// Orders the dimensions by the first operand's strides, the largest first.
Tensors in_memory_order(Tensors operands) {
  for (int d = 0; d < operands.front().rank(); ++d) {
    const Shape& strides = operands.front().strides();
    const auto widest =
        static_cast<int>(std::max_element(strides.begin() + d, strides.end()) - strides.begin());
    if (widest == d) continue;
    operands = viewed(std::move(operands), [&](const Tensor& x) { return x.transposed(d, widest); });
  }
  return operands;
}

Shape merged_shape(const Tensors& operands) {
  Shape shape;
  int outer = -1;
  for (int d = 0; d < operands.front().rank(); ++d) {
    const int64_t size = operands.front().size(d);
    if (size == 1) continue;
    const auto follows = [&](const Tensor& x) {
      return !x.defined() || x.strides()[outer] == size * x.strides()[d];
    };
    if (outer >= 0 && std::ranges::all_of(operands, follows)) {
      shape.back() *= size;
    } else {
      shape.push_back(size);
    }
    outer = d;
  }
  return shape.empty() ? Shape{1} : shape;
}

Shape tile_for(const Tensors& operands) {
  constexpr int64_t kPerThread = 16;
  constexpr int64_t kTransposedColumns = 32;
  const Tensor& first = operands.front();
  // Where an operand runs along another dimension, a nearly square tile uses whole cache lines of both.
  const bool transposes =
      std::ranges::any_of(operands, [](const Tensor& x) { return x.defined() && x.strides().back() > 1; });
  int64_t room = tile_elements(first.device(), kPerThread);
  Shape tile(first.rank());
  for (int d = first.rank() - 1; d > 0; --d) {
    tile[d] = std::min({next_power_of_two(first.size(d)), room, transposes ? kTransposedColumns : room});
    room /= tile[d];
  }
  tile.front() = room;
  return tile;
}

void append_blocks(const Tensors& operands, std::vector<ElementBlock>& blocks) {
  if (operands.front().rank() <= ir::kMaxTileRank) {
    blocks.push_back({operands, tile_for(operands)});
    return;
  }
  for (int64_t i = 0; i < operands.front().size(0); ++i) {
    append_blocks(viewed(operands, [&](const Tensor& x) { return x.select(0, i); }), blocks);
  }
}

}  // namespace

std::vector<ElementBlock> element_blocks(Tensors operands) {
  std::vector<ElementBlock> blocks;
  if (operands.front().elements() == 0) return blocks;
  operands = in_memory_order(std::move(operands));
  const Shape shape = merged_shape(operands);
  append_blocks(viewed(std::move(operands), [&](const Tensor& x) { return x.reshape(shape); }), blocks);
  return blocks;
}

dsl::Grid<dsl::Indices> element_tiles(const dsl::View& view, const Shape& tile, dsl::Location location) {
  using namespace dsl;
  const auto tiles_along = [view, tile](int d) { return ceil_div(view.size(d), tile[d]); };
  Scalar count = tiles_along(0);
  for (int d = 1; d < view.rank(); ++d) count *= tiles_along(d);

  const auto decode = [tiles_along, tile](Scalar number) {
    Indices origin(tile.size(), 0);
    for (int d = static_cast<int>(tile.size()) - 1; d > 0; --d) {
      origin[d] = number % tiles_along(d) * tile[d];
      number /= tiles_along(d);
    }
    origin.front() = number * tile.front();
    return origin;
  };
  return {count, count, decode, location};
}

}  // namespace weft::ops
