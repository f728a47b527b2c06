#include "weft/jit/runtime/runtime.h"

#include <absl/strings/str_cat.h>

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "weft/jit/cuda/runtime/executable.h"
#include "weft/jit/cuda/runtime/nvrtc.h"
#include "weft/jit/cuda/runtime/queue.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit {
namespace cuda {
namespace {

class CudaRuntime final : public Runtime {
 public:
  CudaRuntime(int ordinal, bool portable)
      : allocator_(
            info_, [this](size_t bytes) { return acquire(bytes); }, [this](void* block) { release(block); }) {
    int device = 0;
    driver().device(&device, ordinal);
    const auto attribute = [&](int which) {
      int value = 0;
      driver().attribute(&value, which, device);
      return value;
    };
    std::array<char, 256> name{};
    driver().device_name(name.data(), name.size(), device);
    const int capability = 10 * attribute(kMajorVersion) + attribute(kMinorVersion);
    if (capability < 80)
      throw DeviceError(absl::StrCat(name.data(), " is sm_", capability, ", and sm_80 or newer is needed"));
    require_nvrtc(capability);

    target_ = Target::of(capability, attribute(kSharedMemoryPerBlock), portable);
    info_ = {.kind = DeviceKind::cuda,
             .id = absl::StrCat("cuda:", ordinal),
             .name = name.data(),
             .target = target_.architecture,
             .processors = attribute(kMultiprocessors),
             .cuda_generation = target_.features.wgmma ? 90 : 80};
    driver().total_memory(&info_.memory_bytes, device);
    driver().retain_context(&context_, device);
    default_queue_ = &queues_.emplace_back(context_);
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  CachingAllocator& allocator() override { return allocator_; }
  Queue& default_queue() override { return *default_queue_; }

  Queue& new_queue() override {
    const std::scoped_lock lock(mutex_);
    return queues_.emplace_back(context_);
  }

  Queue& borrowed_queue(void* handle) override {
    auto* const stream = static_cast<StreamHandle>(handle);
    // It names another stream in each thread, and memory that is freed on a stream is reused at once on the
    // same.
    if (reinterpret_cast<uintptr_t>(handle) == kPerThreadStream)
      throw DeviceError("Stream::wrap: cudaStreamPerThread cannot be wrapped; pass a stream of your own");
    Context owner = nullptr;
    driver().set_context(context_);
    driver().stream_context(stream, &owner);
    if (owner != context_)
      throw DeviceError("Stream::wrap: the stream does not belong to the primary context of " + info_.id);
    const std::scoped_lock lock(mutex_);
    for (CudaQueue& queue : queues_) {
      if (queue.borrows(stream)) return queue;
    }
    return queues_.emplace_back(context_, stream);
  }

  void synchronize_all() override {
    const std::scoped_lock lock(mutex_);
    for (CudaQueue& queue : queues_) queue.flush();
    driver().set_context(context_);
    driver().synchronize_context();
  }

  Launches capture(const Launches& launches) override {
    const std::scoped_lock lock(capturing_);
    if (!capture_queue_) capture_queue_.emplace(context_);
    return capture_queue_->capture(launches);
  }

  std::unique_ptr<Executable> compile(const ir::Kernel& kernel) override {
    return load_executable(kernel, target_, context_, info_.processors);
  }

 private:
  void* acquire(size_t bytes) {
    driver().set_context(context_);
    void* block = nullptr;
    const Result result = driver().allocate.unchecked(&block, bytes);
    if (result == kOutOfMemory) return nullptr;
    check(result, "cuMemAlloc");
    return block;
  }

  void release(void* block) {
    synchronize_all();
    driver().free(block);
  }

  DeviceInfo info_;
  Target target_;
  Context context_ = nullptr;
  CachingAllocator allocator_;
  std::mutex mutex_;
  std::deque<CudaQueue> queues_;
  Queue* default_queue_ = nullptr;
  std::mutex capturing_;
  std::optional<CudaQueue> capture_queue_;
};

}  // namespace
}  // namespace cuda

Runtime& cuda_runtime(int ordinal, bool portable) {
  int count = 0;
  cuda::driver().device_count(&count);
  if (ordinal < 0 || ordinal >= count)
    throw DeviceError(absl::StrCat("there is no cuda:", ordinal, "; the driver shows ", count, " GPUs"));
  portable = portable || environment("WEFT_CUDA_PORTABLE") == "1";

  static std::mutex mutex;
  // Never destroyed, since tensors in other static objects may outlive this one.
  static auto& runtimes = *new std::map<std::pair<int, bool>, cuda::CudaRuntime>;
  const std::scoped_lock lock(mutex);
  return runtimes.try_emplace({ordinal, portable}, ordinal, portable).first->second;
}

}  // namespace weft::jit

int weft::cuda_device_count() {
  int count = 0;
  try {
    jit::cuda::driver().device_count(&count);
  } catch (const DeviceError&) {
    return 0;
  }
  return count;
}
