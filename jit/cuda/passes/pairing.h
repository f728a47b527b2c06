// Blocks of a paired schedule run in clusters of two. Before a loop, their producers compare the scalars that
// decide where its largest tile comes from. If all are equal, the first block loads that tile for both.
#pragma once

#include <vector>

#include "weft/jit/cuda/passes/pipeline.h"

namespace weft::jit::cuda {

/// The words that the two blocks compare, the first of which names the slot and the ring's position.
constexpr int kPairMessageWords = 8;
/// The second block says that a stage is free through a ring of this many barriers.
constexpr int kPairRingDepth = 8;
/// Two messages, a barrier for each, and that ring.
constexpr int kPairMailboxBytes = 2 * (4 * kPairMessageWords + 8) + 8 * kPairRingDepth;

/// At most one for each loop of a program instance.
std::vector<Multicast> find_multicasts(const Pipeline& pipeline);

/// The CUDA source of `Pair`, a producer's side of the exchange.
const char* pair_source();

}  // namespace weft::jit::cuda
