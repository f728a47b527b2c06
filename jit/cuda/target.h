#pragma once

#include <string>

namespace weft::jit::cuda {

constexpr int kLaneBits = 5;
constexpr int kLanes = 1 << kLaneBits;

/// What code is generated for.
struct Target {
  /// NVRTC's name for it, such as "sm_90a".
  std::string architecture;
  /// Whether to use TMA, wgmma and setmaxnreg. If not, the code needs only sm_80.
  bool hopper = false;
  /// The most bytes of shared memory that a block can have.
  int shared_memory = 0;
};

}  // namespace weft::jit::cuda
