#pragma once

#include <atomic>
#include <cstddef>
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
class CachingAllocator {
 public:
  static constexpr size_t kAlignment = 256;

  /// `acquire` gives null when the system has no memory. `release` waits for work on the block.
  CachingAllocator(const DeviceInfo& device, std::function<void*(size_t)> acquire,
                   std::function<void(void*)> release);

  /// Throws OutOfMemoryError.
  std::shared_ptr<void> allocate(size_t bytes, Queue& queue);
  void release_cached();

  [[nodiscard]] MemoryUse use() const;
  void reset_peak();

  /// Fills every new allocation with one bits, a NaN in each float type, to expose reads of memory
  /// that nothing wrote.
  void poison(bool enabled) { poisons_ = enabled; }

 private:
  using Key = std::pair<const Queue*, size_t>;

  /// A block and its size, which is at least `bytes`.
  std::pair<void*, size_t> take(size_t bytes, const Queue& queue);
  void release_cached_locked();

  const DeviceInfo* device_;
  std::function<void*(size_t)> acquire_;
  std::function<void(void*)> release_;
  std::atomic<bool> poisons_ = false;
  mutable std::mutex mutex_;
  std::multimap<Key, void*> cached_;
  MemoryUse use_;
};

}  // namespace weft::jit
