#pragma once

#include "weft/distributed/communicator.h"

namespace weft::distributed {

/// Rank 0 of `ranks`, whose others do not exist: each seems to send what it is sent. With tensors on a
/// `jit::counting_device`, one process can so go through what a rank of any mesh would do.
Communicator mirrored_world(int ranks);

}  // namespace weft::distributed
