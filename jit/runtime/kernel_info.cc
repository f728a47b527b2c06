#include "weft/jit/runtime/kernel_info.h"

#include <absl/strings/str_format.h>

#include "weft/jit/runtime/kernel_table.h"

namespace weft {

std::string to_string(const KernelResources& resources) {
  const double kibibytes = static_cast<double>(resources.shared_bytes) / 1024;
  if (resources.threads == 0) return absl::StrFormat("%.1f KiB of tiles", kibibytes);
  return absl::StrFormat("%d threads, %d registers, %d bytes spilled, %.1f KiB shared", resources.threads,
                         resources.registers, resources.spilled_bytes, kibibytes);
}

std::vector<KernelInfo> compiled_kernels(Device device) {
  std::vector<KernelInfo> all;
  for (const jit::CompiledKernel* kernel : jit::kernels_of(device.runtime())) all.push_back(kernel->info());
  return all;
}

}  // namespace weft
