// Moves elements between a parameter's order and a checkpoint's.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/nn/models/weights.h"

namespace weft::nn {

/// The vector `elements` of a parameter, in the order of the spelling's tensors. It is `elements` itself if
/// they keep the order.
Tensor arranged(const Spelling& spelling, const Tensor& elements);

/// Where the checkpoint has the parameter's `index` of dimension 1.
int64_t interleaved_index(const Arrangement& arrangement, int64_t index);

/// Fills the vector `out` with a checkpoint tensor's elements from `offset` on.
using StoredElements = std::function<void(int64_t offset, const Tensor& out)>;

/// Fills the vector `out` with a piece's elements from `offset` on, in the parameter's order. Of a stack of
/// matrices it reads only those that the range touches, and holds only a few at a time.
void read_arranged(const Arrangement& arrangement, const StoredElements& read, int64_t offset,
                   const Tensor& out);

}  // namespace weft::nn
