// Splits a kernel between a producer, four warps that copy tiles into shared memory, and the consumers,
// which compute. Both run the kernel's control flow, and meet only at the barriers of ring buffers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/layout/shared_tile.h"
#include "weft/jit/cuda/target.h"
#include "weft/jit/runtime/kernel_report.h"

namespace weft::jit::cuda {

constexpr int kProducerWarps = 4;

enum class Transport : uint8_t {
  tma,
  async_copy,  ///< cp.async, by every thread of the producer.
  registers,   ///< Loads and shared stores, for what is misaligned or not filled with zeros.
};

/// One load of the kernel, which became a `send` and a `receive`.
struct Slot {
  int channel = 0;
  /// Within a stage of the channel, or within its tail.
  int offset = 0;
  SharedTile tile;
  Transport transport = Transport::registers;
  bool gathers = false;
  /// A loop's small tiles, such as scales, lie in a second ring after the first. Inside the stages, whose
  /// alignment is coarse, they could cost a whole stage.
  bool in_tail = false;
};

/// A ring of stages for loads that stand together in the source. A stage is full when all have
/// arrived, and is released after the last reader of any.
struct Channel {
  std::vector<int> slots;
  int stage_bytes = 0;
  int tail_bytes = 0;
  int depth = 1;
  /// In a sequential loop or a branch. If not, it moves one stage for each program instance.
  bool nested = false;
  /// No dot needs it in shared memory; it is only there to arrive early.
  bool prefetch = false;
  /// The channel whose ring it uses: its own, or for an epilogue's tiles that of the loop before them.
  /// Such a guest takes the next stage, and needs no memory of its own.
  int ring = 0;
};

/// A consumer's value that lies in a slot: a `receive`, or a reshape or transpose of one.
struct SharedValue {
  int slot = 0;
  SharedTile tile;
};

/// A slot that one block of a pair loads for both: see pairing.h.
struct Multicast {
  int slot = 0;
  /// The producer's scalars that must be equal in the two.
  ir::Values key;
};

struct Pipeline {
  ir::Kernel consumer;
  /// Absent if no load is staged.
  std::optional<ir::Kernel> producer;
  std::vector<Slot> slots;
  std::vector<Channel> channels;
  std::map<ir::Value, SharedValue> shared;
  /// With any, blocks run in clusters of two.
  std::vector<Multicast> multicasts;
  /// On the loads that should have been staged, and are not.
  std::vector<Remark> remarks;

  /// Whether any load on this ring travels so.
  [[nodiscard]] bool uses(int ring, Transport transport) const;
  [[nodiscard]] bool pairs_blocks() const { return !multicasts.empty(); }
  [[nodiscard]] bool is_multicast(int slot) const;
  [[nodiscard]] bool is_guest(int channel) const { return channels[channel].ring != channel; }
  /// For each channel that a consumer's region receives on, the operation after which its stage is not read.
  [[nodiscard]] std::map<int, const ir::Op*> last_readers(const ir::Region& region) const;
};

/// Which loads of constant memory go through the producer. Each includes the one before.
enum class Staging : uint8_t {
  operands,  ///< Those that dots read.
  loops,     ///< Those in pipelined loops.
  all,       ///< Those around a persistent kernel's pipelined loop.
};

/// Channels get the depth that the author asked for.
Pipeline split_pipeline(const ir::Kernel& kernel, const Target& target, Staging staging);

}  // namespace weft::jit::cuda
