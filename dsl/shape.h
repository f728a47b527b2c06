#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace weft {

/// Sizes, outermost first. A scalar has none.
using Shape = std::vector<int64_t>;

inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

/// As in "[64, 768]".
std::string to_string(const Shape& shape);

/// The quotient, rounded towards plus infinity.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + ((b > 0 ? a % b > 0 : a % b < 0) ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The smallest tile extent that covers `size` elements.
constexpr int64_t next_power_of_two(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

}  // namespace weft
