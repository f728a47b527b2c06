#pragma once

#include <functional>

#include "weft/distributed/communicator.h"

namespace weft::test {

/// Runs `work` on each rank of a world. Under mpirun that is the launched one, with the ranks' GPUs if there
/// are any, so that the suite `Ranks` tests MPI and NCCL. Otherwise it is 1, 2 and 3 threads in turn.
void in_each_world(const std::function<void(const distributed::Communicator& world, Device device)>& work);

}  // namespace weft::test
