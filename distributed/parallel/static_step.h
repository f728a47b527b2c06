#pragma once

#include <cstdint>

#include "weft/distributed/communicator.h"

namespace weft::distributed {

/// What a trainer knows ahead of a step in which all ranks run the same passes on their micro-batches. While
/// the world has one, its hosts exchange nothing, and expert layers gather their tokens.
struct StaticStep {
  /// The rows that a rank's experts have room for, over those of an even load. 0 leaves it to all-to-alls.
  double capacity = 0;
  /// Of any rank's current micro-batch.
  int64_t most_tokens = 0;
  /// f32 [1]: 0, or by how many times the rows of some layer exceeded that room. The step is then void.
  Tensor overflow;
  /// Whether an expert layer has gathered its tokens, in this step or an earlier one.
  bool gathers_tokens = false;
};

/// What all groups of a transport share.
struct PassState {
  /// How many collectives this rank has put on a tape. `CollectiveScope` compares the ranks' counts.
  int64_t recorded = 0;
  StaticStep* step = nullptr;
};

PassState& pass_state(const Communicator& group);

}  // namespace weft::distributed
