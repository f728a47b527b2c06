#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "weft/jit/runtime/device.h"

namespace weft::jit {

/// While it lives, the tensors that this thread makes on one device take their memory from another library,
/// so that a process has one pool and not two that compete.
class AllocatorScope {
 public:
  /// Gives a block that is aligned to at least 16 bytes, and that may be reused in the order of the current
  /// stream once it is dropped. It throws if there is no room.
  using Allocate = std::function<std::shared_ptr<void>(size_t bytes)>;

  AllocatorScope(Device device, Allocate allocate);
  AllocatorScope(const AllocatorScope&) = delete;
  AllocatorScope& operator=(const AllocatorScope&) = delete;
  ~AllocatorScope();

  /// A block from the device's innermost scope, or else from its own allocator.
  static std::shared_ptr<void> allocate(size_t bytes, Device device);

 private:
  Device device_;
  Allocate allocate_;
  const AllocatorScope* outer_;
};

}  // namespace weft::jit
