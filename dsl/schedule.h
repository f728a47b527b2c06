#pragma once

#include <string>

namespace weft::dsl {

/// How a GPU runs a kernel's parallel loop. It never changes the result beyond rounding, and the
/// other back ends ignore it.
struct Schedule {
  /// Warps that share one program instance: 1, 2, 4, 8 or 16.
  int warps = 4;
  /// Makes a persistent kernel: blocks stay resident and run one instance after another, so that one
  /// instance's pipelined loads start while the previous one finishes.
  bool persistent = false;
  /// Runs two instances in each block, which take turns at the pipelined loop: one's epilogue hides behind
  /// the other's GEMMs. Implies `persistent`.
  bool ping_pong = false;
  /// Runs neighbouring instances in a cluster of two blocks, which share their common loads by TMA multicast.
  bool paired = false;
  /// With 8 warps, runs their halves half an iteration apart in a loop where one `dot` feeds another. One
  /// half then multiplies while the other does the work between.
  bool staggered = false;

  bool operator==(const Schedule&) const = default;
};

/// As in "warps=8 persistent".
inline std::string to_string(const Schedule& schedule) {
  return "warps=" + std::to_string(schedule.warps) + (schedule.persistent ? " persistent" : "") +
         (schedule.ping_pong ? " ping_pong" : "") + (schedule.paired ? " paired" : "") +
         (schedule.staggered ? " staggered" : "");
}

}  // namespace weft::dsl
