// What the memory-bound kernels share: tile sizes for each device, and fixed-order partial sums.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/jit/launch.h"

namespace weft::ops {

struct RowTile {
  int64_t rows = 1;
  int64_t columns = 1;
  int warps = 4;

  [[nodiscard]] Shape shape() const { return {rows, columns}; }
  bool operator==(const RowTile&) const = default;
};

/// The elements of a tile that gives each GPU thread of four warps `per_thread` values. A CPU has its own
/// size.
int64_t tile_elements(Device device, int64_t per_thread);

/// A tile of about that many elements, for a matrix `width` wide. It covers whole rows if they fit.
RowTile row_tile(Device device, int64_t width, int64_t per_thread);

/// One that always covers whole rows, with more warps for long ones.
RowTile whole_row_tile(Device device, int64_t width, int64_t per_thread);

/// How many instances should share `tiles` tiles when each keeps a partial sum. On a CPU it does not
/// depend on the number of threads, so neither do the sums.
int64_t share_count(Device device, int64_t tiles, int warps = 4);

/// In a kernel: one of `count` shares of the tiles of `extent` that cover `size`. They are assigned
/// round-robin, so instances that run together read neighbouring memory.
struct Share {
  dsl::Scalar index;
  dsl::Scalar count;
  dsl::Scalar size;
  int64_t extent;

  /// Calls `body` with each tile's origin. With `load_ahead` the loop is pipelined, so that a GPU's memory
  /// stays busy during `body`.
  void for_each(bool load_ahead, const std::function<void(const dsl::Scalar&)>& body) const;
};

/// In a kernel: stores or adds a tile, as a Destination asks.
void deposit(const dsl::InOut& out, const dsl::Indices& origin, const dsl::Tile& tile, bool accumulate);

}  // namespace weft::ops
