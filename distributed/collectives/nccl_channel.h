#pragma once

#include <memory>

#include "weft/distributed/collectives/host_channel.h"

namespace weft::distributed {

/// Connects the GPUs of a group whose hosts are connected. All its ranks call this together. `hosts` must
/// outlive the result.
std::unique_ptr<Channel> connect_gpus(HostChannel& hosts, Device device);

}  // namespace weft::distributed
