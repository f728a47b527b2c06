// Sorting, counting and moving a tile's elements along an axis. A negative axis counts from the last.
// kernel.h does not include this header, so a program without it may use these names for its own kernels.
#pragma once

#include <cstdint>

#include "weft/dsl/reduce.h"
#include "weft/dsl/tile.h"

namespace weft::dsl {

/// A NaN is larger than every number, and -0 is smaller than +0.
enum class SortOrder : uint8_t { ascending, descending };

Tile sort(const Operand& tile, int axis, SortOrder order = SortOrder::ascending);
/// For each place of the sorted tile, the i32 position that its element came from. The sort is stable.
Tile argsort(const Operand& tile, int axis, SortOrder order = SortOrder::ascending);

struct TopK {
  Tile values;
  Tile indices;
};
/// The first `k` of a stable, descending sort. `k` is a power of two.
TopK top_k(const Operand& tile, int axis, int64_t k);

/// The position of the smallest element, the first of several. A NaN counts as infinity.
Tile argmin(const Operand& tile, int axis);

/// For each of 0, 1, ..., bins - 1, how many of the integers equal it, as an i32. Others count nowhere.
Tile histogram(const Operand& tile, int64_t bins);

/// Reverses the order along `axis`.
Tile flip(const Operand& tile, int axis);
/// NumPy's `take_along_axis`. `indices` has the tile's rank, and the other axes broadcast. Indices wrap
/// around the axis, so `iota` minus a number rotates it.
Tile gather(const Operand& tile, int axis, const Operand& indices);
/// Moves each element from position i to i + `offset`, and fills the places that are left. The offset is an
/// integer scalar of either sign.
Tile shift(const Operand& tile, int axis, const Operand& offset, const Operand& fill = 0);

/// Inclusive scans from the last position to the first. The combiner's left argument is the part that lies
/// nearer the last.
Tile reverse_scan(const Operand& tile, int axis, const Combiner& combine);
Tiles reverse_scan(const Tiles& tiles, int axis, const TupleCombiner& combine,
                   Location location = Location::current());
Tile reverse_cumsum(const Operand& tile, int axis);

}  // namespace weft::dsl
