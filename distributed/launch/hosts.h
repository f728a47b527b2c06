// How the ranks of one host share it.
#pragma once

#include "weft/distributed/communicator.h"

namespace weft::distributed {

/// The ranks of `world` that run on this host. Every rank calls this.
Communicator ranks_of_this_host(const Communicator& world);

/// Unless it is told otherwise, mpirun binds each of up to two ranks to one core, and the host's other cores
/// would be idle. This undoes that binding, and no other. Threads that exist already stay bound.
void undo_default_binding();

/// Counts the ranks that use this rank's GPU, and caps its allocator's cache at an equal share. GPUs are told
/// apart by UUID, since a launcher may show each rank its own as cuda:0. Throws a DeviceError if two ranks
/// have one GPU and NCCL would refuse that. Every rank calls this.
int share_gpu(const Communicator& world, Device gpu);

/// This rank's share of the processors that it may run on, at least 1. Every rank of the host calls this.
int share_of_processors(const Communicator& host);

}  // namespace weft::distributed
