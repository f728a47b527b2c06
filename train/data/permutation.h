#pragma once

#include <cstdint>

namespace weft::train {

/// Where `index` goes in a random order of the numbers below `size`, which `key` alone decides. The order is
/// never stored, so it costs nothing to make, however large it is.
int64_t permuted(int64_t index, int64_t size, uint64_t key);

}  // namespace weft::train
