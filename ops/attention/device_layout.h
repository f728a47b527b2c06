// Documents whose offsets lie on the device, and are never read back. The host then knows only a bound on the
// number of their tiles, so each list has that length and ends in empty tiles.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// i32 [N+1]: 0, and then the integers `ends` [N], each raised to the one before it and lowered to `limit`.
/// With `covers`, the last is `limit`.
Tensor bounded_offsets(const Tensor& ends, int64_t limit, bool covers);

/// Cuts the documents at `offsets` (i32 [N+1], from 0 to `tokens`) into tiles of `height` tokens. Gives i32
/// [M,3], in the order of the tokens: the document's begin and end, and the tile's origin within it.
Tensor cut_documents(const Tensor& offsets, int64_t tokens, int64_t height);

/// Those tiles, sorted stably by how many of the document's tokens lie before the tile's origin, or else from
/// there on. The most come first.
Tensor sort_tiles(const Tensor& tiles, bool by_tokens_before);

}  // namespace weft::ops
