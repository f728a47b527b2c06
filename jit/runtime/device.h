#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

namespace jit {
class Runtime;
}

enum class DeviceKind : uint8_t { cpu, cuda, interpreter };

struct DeviceInfo {
  DeviceKind kind = DeviceKind::cpu;
  /// What `Device::parse` takes: "cpu", "cuda:0", "interpreter".
  std::string id;
  /// The maker's name for the hardware.
  std::string name;
  /// What code is compiled for, such as "sm_90a" or "znver3".
  std::string target;
  /// Threads on a CPU, multiprocessors on a GPU.
  int processors = 1;
  /// A CPU's vector width.
  int vector_bytes = 0;
  /// 90 for sm_90a, 80 for the portable GPU path, 0 elsewhere.
  int cuda_generation = 0;
  /// On the host, no more than the process's container or batch job allows.
  size_t memory_bytes = 0;
};

/// In bytes. The peaks are since `Device::reset_peak_memory`.
struct MemoryUse {
  size_t allocated = 0;  ///< In live tensors.
  size_t reserved = 0;   ///< Those and the allocator's cache.
  size_t peak_allocated = 0;
  size_t peak_reserved = 0;
};

/// A handle to one place where tensors live and kernels run.
class Device {
 public:
  static Device cpu();
  static Device interpreter();
  /// Throws a DeviceError that says why, if there is no such GPU, driver or NVRTC.
  static Device cuda(int ordinal = 0);
  /// "cpu", "interpreter", "cuda" or "cuda:N".
  static Device parse(std::string_view id);

  [[nodiscard]] const DeviceInfo& info() const;
  [[nodiscard]] bool is_cuda() const { return info().kind == DeviceKind::cuda; }

  /// Waits for this thread's current stream. May report an earlier launch's error.
  void synchronize() const;

  [[nodiscard]] MemoryUse memory_use() const;
  void reset_peak_memory() const;
  /// Returns cached blocks to the system.
  void release_cached_memory() const;

  bool operator==(const Device&) const = default;

  /// For Weft's own use, as is all of `weft::jit`.
  explicit Device(jit::Runtime& runtime) : runtime_(&runtime) {}
  [[nodiscard]] jit::Runtime& runtime() const { return *runtime_; }

 private:
  jit::Runtime* runtime_;
};

/// Sets how many threads run the CPU's kernels, in place of $WEFT_CPU_THREADS or one for each processor. No
/// other thread may be using that device. Throws ValueError.
void set_cpu_threads(int count);

/// How many GPUs the driver shows; 0 without a driver.
int cuda_device_count();

}  // namespace weft
