#pragma once

#include <memory>
#include <optional>

#include "weft/distributed/collectives/host_channel.h"
#include "weft/jit/runtime/stream.h"

namespace weft::distributed {

// NCCL's kernels wait for their peers. Two communicators whose kernels start in different orders on different
// GPUs can therefore deadlock. All ranks issue their collectives in one order, and the GPUs have to keep it.
// From version 2.26, NCCL does so itself if NCCL_LAUNCH_ORDER_IMPLICIT is 1, and the groups' collectives
// still overlap on streams of their own. Otherwise all of a rank's groups share one stream.

/// Sets that variable, and NCCL_MAX_CTAS, which bounds the multiprocessors that a collective takes, unless
/// the user has. Call it before the process has other threads.
void set_nccl_defaults();

/// Connects a rank's groups.
class GpuConnector {
 public:
  /// Connects the GPUs of a group whose hosts are connected. All its ranks call this together. `hosts` must
  /// outlive the result.
  std::unique_ptr<Channel> connect(HostChannel& hosts, Device device);

 private:
  /// Of the group that was connected last.
  std::optional<Stream> stream_;
};

}  // namespace weft::distributed
