#include "weft/jit/runtime/kernel_report.h"

#include <absl/strings/str_cat.h>

#include <array>

#include "weft/jit/runtime/kernel_table.h"

namespace weft {

std::string to_string(Remark::Kind kind) {
  constexpr std::array kNames{"spill", "narrow access", "slow dot", "serialized wgmma", "lost pipelining"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string to_string(const Remark& remark) {
  return absl::StrCat(remark.place, ": ", to_string(remark.kind), ": ", remark.reason);
}

std::vector<KernelReport> kernel_reports(Device device) {
  std::vector<KernelReport> reports;
  for (const jit::CompiledKernel* kernel : jit::kernels_of(device.runtime())) {
    const jit::Executable& compiled = *kernel->executable;
    reports.push_back({kernel->name, compiled.resources(), compiled.remarks(), compiled.code().source});
  }
  return reports;
}

std::vector<Remark> remarks_on(const KernelInfo& kernel, Device device) {
  std::vector<Remark> remarks;
  for (const jit::CompiledKernel* known : jit::kernels_of(device.runtime())) {
    if (known->name != kernel.name ||
        to_string(known->executable->resources()) != to_string(kernel.resources))
      continue;
    for (const Remark& remark : known->executable->remarks()) jit::add_once(remarks, remark);
  }
  return remarks;
}

}  // namespace weft
