// Compiling for a GPU that is not there, and running the result where there is no compiler.
#pragma once

#include <string>
#include <string_view>

#include "weft/jit/runtime/device.h"
#include "weft/jit/runtime/kernel_report.h"  // IWYU pragma: export

namespace weft {

struct OfflineGpu {
  /// As in "sm_80", "sm_90a" or "sm_120".
  std::string target;
  /// As `DeviceInfo` gives them on the real GPU. They select its tuning results, and an operator may size its
  /// kernels by the second.
  std::string name = "offline GPU";
  int processors = 132;
};

/// A new device that operators take for that GPU, and that needs only NVRTC. A launch compiles its kernel and
/// runs nothing. Its tensors have no memory, and read as zeros. `kernel_reports` gives what it compiled.
/// Throws DeviceError for an unknown target.
Device offline_device(const OfflineGpu& gpu);

/// The bytes of a file that holds all that this process has compiled for a real or an offline GPU, and the
/// tuning results for its target.
std::string export_kernels(Device gpu);

/// Makes the process take those kernels from the file in place of compiling them, and stores the tuning
/// results. A file that is damaged, or is of another release or target, is a ValueError that starts with
/// `origin`, and nothing of it is kept.
void import_kernels(Device gpu, std::string_view file, const std::string& origin = "the kernel file");

/// `Device::cuda(ordinal)` and then `import_kernels`, on a machine that need not have NVRTC. There, launching
/// a kernel that the file lacks is a DeviceError.
Device cuda_with_kernels(std::string_view file, int ordinal = 0,
                         const std::string& origin = "the kernel file");

}  // namespace weft
