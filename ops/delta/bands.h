// How the memory-bound kernels around the delta rule cover their tensors. Activations are [T,groups,width]: a
// projection may keep a key head's q, k, v and z together, and then each is a slice of every group. An
// instance takes a band of tokens in one block of columns. It reads the columns' weights once, and sums their
// gradients over its band.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/ops/streaming.h"

namespace weft::ops {

constexpr int64_t kBandTokens = 128;

inline int64_t band_count(int64_t tokens) { return ceil_div(tokens, kBandTokens); }

/// In a kernel: the first token of each tile of a band.
inline dsl::Range band_tiles(const dsl::Scalar& band, const dsl::Scalar& tokens, const RowTile& tile) {
  return dsl::range(band * kBandTokens, minimum((band + 1) * kBandTokens, tokens), tile.rows);
}

/// A tile this wide, or the next power of two, that fits into a band.
inline RowTile band_tile(Device device, int64_t width, int64_t per_thread) {
  RowTile tile = whole_row_tile(device, width, per_thread);
  tile.rows = std::min(tile.rows, kBandTokens);
  return tile;
}

}  // namespace weft::ops
