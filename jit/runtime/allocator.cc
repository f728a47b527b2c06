#include "weft/jit/runtime/allocator.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit {
namespace {

/// Sixteen sizes to each doubling, so that requests which differ a little share blocks.
size_t size_class(size_t bytes) {
  const size_t step = std::max(CachingAllocator::kAlignment, std::bit_floor(bytes) / 16);
  return std::max((bytes + step - 1) / step, size_t{1}) * step;
}

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

CachingAllocator::CachingAllocator(const DeviceInfo& device, std::function<void*(size_t)> acquire,
                                   std::function<void(void*)> release)
    : device_(&device), acquire_(std::move(acquire)), release_(std::move(release)) {}

std::shared_ptr<void> CachingAllocator::allocate(size_t bytes, Queue& queue) {
  const auto [address, size] = take(size_class(bytes), queue);
  std::shared_ptr<void> block(address, [this, key = Key{&queue, size}](void* freed) {
    const std::scoped_lock lock(mutex_);
    use_.allocated -= key.second;
    cached_.emplace(key, Idle{freed, freed_++});
  });
  if (poisons_) queue.fill(address, 0xFF, size);
  return block;
}

std::pair<void*, size_t> CachingAllocator::take(size_t bytes, const Queue& queue) {
  const std::scoped_lock lock(mutex_);
  void* address = nullptr;
  auto fit = cached_.lower_bound({&queue, bytes});
  if (fit != cached_.end() && fit->first.first == &queue && fit->first.second <= bytes + bytes / 4) {
    // The block freed last is the likeliest to be in a cache.
    fit = std::prev(cached_.upper_bound(fit->first));
    address = fit->second.block;
    bytes = fit->first.second;
    cached_.erase(fit);
  } else {
    shrink_to(share() - std::min(bytes, share()));
    // Linux grants more than it has and kills the process later, so the limit is checked here.
    const auto try_acquire = [&] {
      return use_.reserved + bytes <= device_->memory_bytes ? acquire_(bytes) : nullptr;
    };
    address = try_acquire();
    if (address == nullptr) {
      shrink_to(0);
      address = try_acquire();
    }
    if (address == nullptr) {
      throw OutOfMemoryError(absl::StrFormat(
          "out of memory on %s: wanted %.1f MiB more, with %.1f MiB in use of %.1f MiB", device_->id,
          mebibytes(bytes), mebibytes(use_.allocated), mebibytes(device_->memory_bytes)));
    }
    use_.reserved += bytes;
  }
  use_.allocated += bytes;
  use_.peak_allocated = std::max(use_.peak_allocated, use_.allocated);
  use_.peak_reserved = std::max(use_.peak_reserved, use_.reserved);
  return {address, bytes};
}

void CachingAllocator::release_cached() {
  const std::scoped_lock lock(mutex_);
  shrink_to(0);
}

void CachingAllocator::share_among(int64_t processes) {
  const std::scoped_lock lock(mutex_);
  processes_ = std::max<int64_t>(processes, 1);
  shrink_to(share());
}

size_t CachingAllocator::share() const {
  // A GPU says when it is full. A host also holds the program and the system, which would kill the process.
  const size_t others = device_->kind == DeviceKind::cuda ? 0 : device_->memory_bytes / 10;
  return (device_->memory_bytes - others) / processes_;
}

void CachingAllocator::shrink_to(size_t bytes) {
  if (use_.reserved <= bytes) return;
  std::vector<decltype(cached_)::iterator> idle;
  for (auto entry = cached_.begin(); entry != cached_.end(); ++entry) idle.push_back(entry);
  std::ranges::sort(idle, {}, [](const auto& entry) { return entry->second.since; });
  for (const auto& entry : idle) {
    if (use_.reserved <= bytes) break;
    release_(entry->second.block);
    use_.reserved -= entry->first.second;
    cached_.erase(entry);
  }
}

MemoryUse CachingAllocator::use() const {
  const std::scoped_lock lock(mutex_);
  return use_;
}

void CachingAllocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  use_.peak_allocated = use_.allocated;
  use_.peak_reserved = use_.reserved;
}

}  // namespace weft::jit
