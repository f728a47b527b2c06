// The interface that a back end implements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/dsl/evaluate.h"
#include "weft/dsl/ir.h"
#include "weft/jit/runtime/allocator.h"
#include "weft/jit/runtime/device.h"
#include "weft/jit/runtime/kernel_report.h"

namespace weft::jit {

/// A kernel's argument: a view, whose strides count elements, or a scalar.
struct Argument {
  void* data = nullptr;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
  ir::Word scalar = 0;
};

/// When a device worked, in seconds of the host's steady clock.
struct Interval {
  double start = 0;
  double seconds = 0;
};

/// The back end's side of a Stream.
class Queue {
 public:
  virtual ~Queue() = default;

  /// The host's bytes may change as soon as this returns.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  /// Waits for the copy.
  virtual void download(void* to, const void* from, size_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, size_t bytes) = 0;
  virtual void synchronize() = 0;
  virtual void wait_for(Queue& other) { other.mark()(*this); }
  /// A function that makes a queue wait for all that this one holds now.
  virtual std::function<void(Queue&)> mark() {
    return [](Queue& /*waiting*/) {};
  }
  /// Runs `work`, and gives a function that waits for what it queued and says when that ran.
  virtual std::function<Interval()> time(const std::function<void()>& work) = 0;
  virtual void* native_handle() { return nullptr; }
};

struct Code {
  std::string source;
  /// What a kernel file holds of it. Only a GPU's kernels have that.
  std::string binary;
};

inline void add_once(std::vector<Remark>& remarks, const Remark& remark) {
  if (std::ranges::count(remarks, remark) == 0) remarks.push_back(remark);
}

/// A compiled kernel. Several threads may launch it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// `bound`, at least 1, is the value of the parallel loop's bound for these arguments.
  virtual void launch(std::span<const Argument> arguments, int64_t bound, Queue& queue) const = 0;
  /// These wait until the code is ready.
  [[nodiscard]] virtual KernelResources resources() const { return {}; }
  [[nodiscard]] virtual std::vector<Remark> remarks() const { return {}; }
  [[nodiscard]] virtual Code code() const { return {}; }
};

/// One device's compiler, memory and queues. A runtime and its queues live as long as the process.
class Runtime {
 public:
  /// Puts some launches on a queue.
  using Launches = std::function<void(Queue&)>;

  virtual ~Runtime() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  virtual CachingAllocator& allocator() = 0;
  virtual Queue& default_queue() = 0;
  virtual Queue& new_queue() = 0;
  virtual Queue& borrowed_queue(void* /*handle*/) { throw DeviceError(info().id + " has no native streams"); }
  /// Waits for every stream of the device, those of other libraries too.
  virtual void synchronize_all() {}
  /// The same launches, in the form that is cheapest to repeat.
  virtual Launches capture(const Launches& launches) { return launches; }
  /// Takes a kernel as it was traced. Several threads may compile at once.
  virtual std::unique_ptr<Executable> compile(const ir::Kernel& kernel) = 0;
};

Runtime& cpu_runtime();
Runtime& interpreter_runtime();
/// `portable` forces the sm_80 code path on any GPU, as does WEFT_CUDA_PORTABLE=1. Throws DeviceError.
Runtime& cuda_runtime(int ordinal, bool portable = false);

}  // namespace weft::jit
