#include "weft/jit/runtime/meta_device.h"

#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

namespace weft::jit {
namespace {

class IdleQueue final : public Queue {
 public:
  void upload(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void download(void* to, const void* /*from*/, size_t bytes) override { std::memset(to, 0, bytes); }
  void fill(void* /*to*/, uint8_t /*byte*/, size_t /*bytes*/) override {}
  void synchronize() override {}
  std::function<Interval()> time(const std::function<void()>& /*work*/) override {
    return [] { return Interval{}; };
  }
};

class IdleKernel final : public Executable {
 public:
  void launch(std::span<const Argument> /*arguments*/, int64_t /*bound*/, Queue& /*queue*/) const override {}
};

DeviceInfo without_limit(DeviceInfo info) {
  info.memory_bytes = size_t{1} << 56;
  return info;
}

class MetaRuntime final : public Runtime {
 public:
  explicit MetaRuntime(const DeviceInfo& like, Compiler compiler = {})
      : info_(without_limit(like)),
        compiler_(std::move(compiler)),
        // Nothing lies at these addresses, but they differ, so that tensors do not seem to overlap.
        allocator_(
            info_, [this](size_t bytes) { return std::bit_cast<void*>(std::exchange(end_, end_ + bytes)); },
            [](void* /*block*/) {}) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  CachingAllocator& allocator() override { return allocator_; }
  Queue& default_queue() override { return queue_; }
  Queue& new_queue() override { return queue_; }
  std::unique_ptr<Executable> compile(const ir::Kernel& kernel) override {
    return compiler_ ? compiler_(kernel) : std::make_unique<IdleKernel>();
  }

 private:
  DeviceInfo info_;
  Compiler compiler_;
  uintptr_t end_ = CachingAllocator::kAlignment;
  CachingAllocator allocator_;
  IdleQueue queue_;
};

}  // namespace

Device meta_device(const DeviceInfo& like) {
  // Never destroyed, as no runtime is.
  static auto& runtimes = *new std::map<std::tuple<std::thread::id, std::string, std::string>, MetaRuntime>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return Device(runtimes.try_emplace({std::this_thread::get_id(), like.id, like.name}, like).first->second);
}

Device compiling_device(const DeviceInfo& like, Compiler compiler) {
  static auto& runtimes = *new std::deque<MetaRuntime>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return Device(runtimes.emplace_back(like, std::move(compiler)));
}

bool is_meta(Device device) { return dynamic_cast<MetaRuntime*>(&device.runtime()) != nullptr; }

}  // namespace weft::jit
