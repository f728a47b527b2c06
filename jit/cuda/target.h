#pragma once

#include <string>

namespace weft::jit::cuda {

constexpr int kLaneBits = 5;
constexpr int kLanes = 1 << kLaneBits;

/// A launch of more blocks neither starts early nor lets the next kernel do so. Each block's signal costs the
/// whole GPU time, which adds up to more than the overlap saves.
constexpr unsigned kMostBlocksForDependentLaunch = 1024;

/// What generated code may use beyond sm_80.
struct Features {
  /// Bulk tensor copies, with mbarriers that count bytes and suspend their waiters.
  bool tma = false;
  bool wgmma = false;
  bool stmatrix = false;
  /// Thread block clusters, with multicast and distributed shared memory.
  bool clusters = false;
  /// setmaxnreg, which moves registers between warpgroups.
  bool register_reallocation = false;
  bool fp8_conversion = false;
  bool bf16_atomics = false;
  /// Programmatic dependent launch. A kernel may start while the one before it runs, and waits for that one's
  /// end before it touches global memory.
  bool dependent_launch = false;

  /// Whether anything reads or writes shared memory through the async proxy: see emit/ordering.h.
  [[nodiscard]] bool has_async_proxy() const { return tma || wgmma; }
};

/// What code is generated for.
struct Target {
  /// NVRTC's name for it, such as "sm_90a".
  std::string architecture;
  Features features;
  /// The most bytes of shared memory that a block can have.
  int shared_memory = 0;

  /// For a GPU that is not there. Throws a DeviceError that lists the known names.
  static Target named(const std::string& architecture);

  /// For a compute capability such as 90. A `portable` target uses only what sm_80 has.
  static Target of(int capability, int shared_memory, bool portable = false) {
    const std::string name = "sm_" + std::to_string(capability);
    if (capability != 90 || portable) return {name, {}, shared_memory};
    constexpr Features kHopper{.tma = true,
                               .wgmma = true,
                               .stmatrix = true,
                               .clusters = true,
                               .register_reallocation = true,
                               .fp8_conversion = true,
                               .bf16_atomics = true,
                               .dependent_launch = true};
    return {name + "a", kHopper, shared_memory};
  }
};

}  // namespace weft::jit::cuda
