#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "weft/dsl/shape.h"

namespace weft::jit::cpu {

/// Lays out one thread's scratch memory while code is written. It reuses the lowest free place, which
/// keeps the working set in the cache.
class Arena {
 public:
  static constexpr int64_t kAlignment = 64;

  /// The offset of a block that is in use from `now` up to and including `until`. `now` never falls.
  int64_t allocate(int64_t bytes, int now, int until) {
    std::erase_if(blocks_, [&](const auto& entry) { return entry.second.until < now; });
    // The extra lines keep tiles, whose sizes are powers of two, out of each other's cache sets.
    bytes = round_up(bytes, kAlignment) + (bytes >= kPage ? 5 * kAlignment : 0);
    int64_t offset = 0;
    for (const auto& [start, block] : blocks_) {
      if (offset + bytes <= start) break;
      offset = start + block.bytes;
    }
    blocks_[offset] = {bytes, std::max(now, until)};
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  [[nodiscard]] int64_t size() const { return size_; }

 private:
  static constexpr int64_t kPage = 4096;
  struct Block {
    int64_t bytes;
    int until;
  };

  std::map<int64_t, Block> blocks_;
  int64_t size_ = 0;
};

}  // namespace weft::jit::cpu
