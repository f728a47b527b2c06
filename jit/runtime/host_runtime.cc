#include "weft/jit/runtime/host_runtime.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "weft/jit/runtime/clock.h"
#include "weft/jit/runtime/host_memory.h"

namespace weft::jit {
namespace {

class HostQueue final : public Queue {
 public:
  void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, uint8_t byte, size_t bytes) override { std::memset(to, byte, bytes); }
  void synchronize() override {}

  std::function<Interval()> time(const std::function<void()>& work) override {
    const double start = seconds_now();
    work();
    return [taken = Interval{start, seconds_now() - start}] { return taken; };
  }
};

}  // namespace

HostRuntime::HostRuntime(DeviceInfo info)
    : info_(std::move(info)), allocator_(info_, allocate_on_host, [](void* block) { std::free(block); }) {
  info_.memory_bytes = host_memory_bytes();
}

Queue& HostRuntime::default_queue() {
  static HostQueue queue;
  return queue;
}

}  // namespace weft::jit
