#include "weft/train/data/permutation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "weft/train/data/hash.h"

namespace weft::train {

// A Feistel network permutes the numbers of an even count of bits. Applying it again until the result is
// below `size` permutes just those.
int64_t permuted(int64_t index, int64_t size, uint64_t key) {
  constexpr uint64_t kRounds = 8;
  // A network on very few bits reaches only some orders.
  const int half = std::max(static_cast<int>(std::bit_width(static_cast<uint64_t>(size)) + 1) / 2, 3);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round)
      left = std::exchange(right, left ^ (hash_of(std::array{right, round, key}) & mask));
    index = static_cast<int64_t>(left << half | right);
  } while (index >= size);
  return index;
}

}  // namespace weft::train
