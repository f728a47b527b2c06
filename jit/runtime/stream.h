#pragma once

#include <functional>

#include "weft/jit/runtime/device.h"

namespace weft {

namespace jit {
class Queue;
}

/// An ordered queue of launches and copies on one device. On the CPU, work is done when its call returns.
///
/// A tensor's memory is reused in the order of the stream that allocated it: keep a tensor alive
/// until that stream has waited for any other that uses it.
class Stream {
 public:
  /// A new stream. It lasts as long as the process, so make a few and keep them.
  explicit Stream(Device device);
  /// A CUDA stream (`cudaStream_t`) of the caller's, who keeps it alive and may put other work on it: every
  /// launch has reached it when `launch` returns. Throws DeviceError on any other device.
  static Stream wrap(void* handle, Device device);
  /// Where this thread's work on `device` goes: the innermost StreamScope's, else the device's own.
  static Stream current(Device device);

  [[nodiscard]] Device device() const { return device_; }

  /// The `cudaStream_t`, or null on other devices. Launches whose kernels were still being compiled reach it
  /// first, so ask again before each use. It also makes the device's context this thread's current one.
  [[nodiscard]] void* native_handle() const;

  /// Waits for all work so far. May report an earlier launch's error.
  void synchronize() const;
  /// Later work on this stream starts after all that `other` holds now. The host does not wait.
  void wait_for(const Stream& other) const;
  /// The seconds that the device spends on what `work` puts on this stream. Waits for it.
  double time(const std::function<void()>& work) const;

  /// For Weft's own use.
  [[nodiscard]] jit::Queue& queue() const { return *queue_; }

 private:
  friend class Graph;
  Stream(Device device, jit::Queue& queue) : device_(device), queue_(&queue) {}

  Device device_;
  jit::Queue* queue_;
};

/// Makes a stream this thread's current one on its device.
class StreamScope {
 public:
  explicit StreamScope(const Stream& stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  friend class Stream;
  Stream stream_;
  const StreamScope* outer_;
};

}  // namespace weft
