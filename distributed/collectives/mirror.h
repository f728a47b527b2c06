#pragma once

#include <memory>
#include <vector>

#include "weft/distributed/collectives/emulated_channel.h"

namespace weft::distributed {

/// Rank 0 of `ranks`, whose others do not exist: each seems to send what it is sent. So one process can go
/// through what a rank of any mesh would do, on a `jit::meta_device` for its memory, or on a real one for
/// its time. The caller may change the `links` between steps.
Communicator mirrored_world(int ranks, std::shared_ptr<const Links> links = std::make_shared<Links>());

/// The channel of a group of such a world, and null for any other transport.
std::unique_ptr<Channel> mirrored_channel(Transport& transport, const std::vector<int>& members,
                                          Device device);

}  // namespace weft::distributed
