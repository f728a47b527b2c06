// The resources that compiled kernels use.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/jit/runtime/device.h"

namespace weft {

struct KernelResources {
  /// The threads of a GPU's block. This and the next two are 0 on other devices.
  int threads = 0;
  /// The registers of each thread.
  int registers = 0;
  int spilled_bytes = 0;
  /// A block's shared memory, or what a CPU thread needs for its tiles.
  int64_t shared_bytes = 0;
};

/// As in "384 threads, 168 registers, 0 bytes spilled, 213.0 KiB shared", or for a CPU "96.0 KiB of tiles".
std::string to_string(const KernelResources& resources);

struct KernelInfo {
  std::string name;
  KernelResources resources;
};

/// All that this process has compiled for `device`, by name. Waits for those that are still being compiled.
std::vector<KernelInfo> compiled_kernels(Device device);

}  // namespace weft
