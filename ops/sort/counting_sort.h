// Stable sorting of i32 keys on the device. A pass sorts by one digit: it counts each block of keys,
// scans the counts, and then a kernel of the caller's moves each block to its places.
#pragma once

#include <cstdint>

#include "weft/jit/launch.h"

namespace weft::ops {

constexpr int64_t kSortBlock = 64;

/// (key >> shift) & mask, for keys that count from `first_key`. One outside [0, last_key] counts as
/// `last_key`.
struct Digit {
  int64_t last_key = 0;
  int shift = 0;
  int32_t mask = INT32_MAX;
  int64_t first_key = 0;

  /// In a kernel: the keys as they count, and their digits.
  [[nodiscard]] dsl::Tile bounded(const dsl::Tile& keys) const;
  [[nodiscard]] dsl::Tile of(const dsl::Tile& keys) const;
  bool operator==(const Digit&) const = default;
};

struct DigitCounts {
  Tensor offsets;  ///< i32 [values + 1]: where the keys with each value of the digit start, once sorted.
  Tensor starts;   ///< i32 [values, blocks]: the same for those of each block.
};

DigitCounts count_digits(const Tensor& keys, const Digit& digit);

/// In a kernel: the sorted places of the block of `keys` at `first`. Past the last key they are -1.
dsl::Tile sorted_places(const dsl::In& keys, const dsl::In& starts, const dsl::Scalar& first,
                        const Digit& digit);

struct SortedKeys {
  Tensor keys;     ///< i32 [N], bounded as a Digit bounds them.
  Tensor sources;  ///< i32 [N]: where each came from.
};

/// Sorts i32 `keys` [N] in as many passes as `last_key` needs.
SortedKeys sort_keys(const Tensor& keys, int64_t last_key);

}  // namespace weft::ops
