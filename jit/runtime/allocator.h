#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "weft/jit/runtime/device.h"

namespace weft::jit {

class Queue;

/// Keeps freed blocks for later requests of about their size. A block returns only to the queue that
/// first asked for it, so work that still uses it runs before its next owner's.
///
/// Requests of varying sizes make the cache grow. When a new block would take the process beyond its share of
/// the device, the blocks that have been idle for longest are released first. A step that repeats finds all
/// its blocks in the cache, and so releases nothing.
class CachingAllocator {
 public:
  static constexpr size_t kAlignment = 256;

  /// `acquire` gives null when the system has no memory. `release` waits for work on the block.
  CachingAllocator(const DeviceInfo& device, std::function<void*(size_t)> acquire,
                   std::function<void(void*)> release);

  /// Throws OutOfMemoryError.
  std::shared_ptr<void> allocate(size_t bytes, Queue& queue);
  void release_cached();
  /// Caps the cache at an equal share for each of the `processes` that use the device. Live tensors may still
  /// take more.
  void share_among(int64_t processes);

  [[nodiscard]] MemoryUse use() const;
  void reset_peak();

  /// Fills every new allocation with one bits, a NaN in each float type, to expose reads of memory
  /// that nothing wrote.
  void poison(bool enabled) { poisons_ = enabled; }

 private:
  using Key = std::pair<const Queue*, size_t>;
  struct Idle {
    void* block;
    /// Counts the blocks that were freed before it.
    uint64_t since;
  };

  /// A block and its size, which is at least `bytes`.
  std::pair<void*, size_t> take(size_t bytes, const Queue& queue);
  /// Releases idle blocks, the oldest first, until at most `bytes` are reserved or none is left.
  void shrink_to(size_t bytes);
  /// The most that live tensors and the cache should take together.
  [[nodiscard]] size_t share() const;

  const DeviceInfo* device_;
  std::function<void*(size_t)> acquire_;
  std::function<void(void*)> release_;
  std::atomic<bool> poisons_ = false;
  mutable std::mutex mutex_;
  std::multimap<Key, Idle> cached_;
  uint64_t freed_ = 0;
  size_t processes_ = 1;
  MemoryUse use_;
};

}  // namespace weft::jit
