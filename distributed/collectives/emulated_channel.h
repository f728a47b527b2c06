#pragma once

#include <memory>
#include <vector>

#include "weft/distributed/collectives/channel.h"
#include "weft/distributed/collectives/links.h"
#include "weft/jit/runtime/stream.h"

namespace weft::distributed {

/// Collectives among `members` whose tensors mirror this rank's. Each is a kernel on `stream` that holds as
/// many multiprocessors as NCCL would, for as long as the links would take.
std::unique_ptr<Channel> emulated_channel(const std::vector<int>& members, const Stream& stream,
                                          std::shared_ptr<const Links> links);

}  // namespace weft::distributed
