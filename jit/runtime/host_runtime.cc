#include "weft/jit/runtime/host_runtime.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "weft/jit/runtime/clock.h"

namespace weft::jit {
namespace {

class HostQueue final : public Queue {
 public:
  void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, uint8_t byte, size_t bytes) override { std::memset(to, byte, bytes); }
  void synchronize() override {}
  void wait_for(Queue& /*other*/) override {}

  std::function<Interval()> time(const std::function<void()>& work) override {
    const double start = seconds_now();
    work();
    return [taken = Interval{start, seconds_now() - start}] { return taken; };
  }
};

DeviceInfo with_memory_size(DeviceInfo info) {
  info.memory_bytes =
      static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return info;
}

}  // namespace

void* allocate_on_host(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  void* block = nullptr;
  if (posix_memalign(&block, bytes >= kHugePage ? kHugePage : CachingAllocator::kAlignment, bytes) != 0)
    return nullptr;
  // Only advice: the block works either way.
  if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

HostRuntime::HostRuntime(DeviceInfo info)
    : info_(with_memory_size(std::move(info))),
      allocator_(info_, allocate_on_host, [](void* block) { std::free(block); }) {}

Queue& HostRuntime::default_queue() {
  static HostQueue queue;
  return queue;
}

}  // namespace weft::jit
