// The one owner of a block's shared memory.
#pragma once

#include <vector>

#include "weft/jit/cuda/passes/pipeline.h"

namespace weft::jit::cuda {

/// A warp's buffer for a part of a tile on its way out through TMA.
constexpr int kStoreBufferBytes = 2048;

/// What the generated code turned out to need, beside the channels.
struct SharedNeeds {
  /// Bytes through which warps exchange values; no two operations use them at once.
  int consumer_scratch = 0;
  int producer_scratch = 0;
  bool store_buffers = false;
};

/// Byte offsets.
struct SharedPlan {
  struct Ring {
    int offset = 0;
    int stage_bytes = 0;
    int depth = 1;
    /// See Slot::in_tail.
    int tail_offset = 0;
    int tail_bytes = 0;
    int full_barriers = 0;
    /// A multiple of the depth, such that two teams never wait on one barrier a phase apart.
    int full_count = 1;
    int empty_barriers = 0;
  };

  std::vector<Ring> rings;
  /// The first team's, followed by the second's.
  int consumer_scratch = 0;
  int consumer_scratch_bytes = 0;
  int producer_scratch = 0;
  int store_buffers = 0;
  int store_buffers_per_warp = 0;
  /// Epilogues store from their registers, since a loop needs the room of their buffers more.
  bool direct_stores = false;
  /// For ping-pong: a barrier for each team, and then each channel's position.
  int turns = 0;
  /// For paired blocks: see pairing.h.
  int mailbox = 0;
  int bytes = 0;
};

/// Lays everything out, and makes rings shallower until it fits in `limit` bytes, if it can.
SharedPlan plan_shared_memory(const Pipeline& pipeline, const SharedNeeds& needs, int warps, int teams,
                              int limit);

}  // namespace weft::jit::cuda
