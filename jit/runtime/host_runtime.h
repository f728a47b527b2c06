#pragma once

#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// Memory and queues for a back end that runs on the host. Its work is done when a call returns.
class HostRuntime : public Runtime {
 public:
  /// Fills in the size of the memory.
  explicit HostRuntime(DeviceInfo info);

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  CachingAllocator& allocator() override { return allocator_; }
  Queue& default_queue() override;
  Queue& new_queue() override { return default_queue(); }

 protected:
  void set_processors(int count) { info_.processors = count; }

 private:
  DeviceInfo info_;
  CachingAllocator allocator_;
};

}  // namespace weft::jit
