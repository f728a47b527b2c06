// `weft devices`.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <ostream>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/cpu/llvm_api.h"
#include "weft/jit/cuda/runtime/libraries.h"
#include "weft/train/cli/commands.h"
#include "weft/train/memory.h"

namespace weft::train {
namespace {

void describe(const Device& device, std::ostream& out) {
  const DeviceInfo& info = device.info();
  out << absl::StrFormat("  %-8s %s (%s), %d %s, %.1f GiB\n", info.id, info.name, info.target,
                         info.processors, device.is_cuda() ? "multiprocessors" : "threads",
                         gibibytes(static_cast<double>(info.memory_bytes)));
}

}  // namespace

void run(const DevicesArguments& /*arguments*/, const Console& console) {
  std::ostream& out = console.results;
  out << "Devices\n";
  describe(Device::cpu(), out);
  // With no GPU at all, asking for the first gives the reason.
  for (int ordinal = 0; ordinal < std::max(cuda_device_count(), 1); ++ordinal) {
    try {
      describe(Device::cuda(ordinal), out);
    } catch (const DeviceError& error) {
      out << absl::StrFormat("  cuda:%-3d not usable: %s\n", ordinal, error.what());
    }
  }
  out << "Libraries\n";
  std::vector<jit::LibraryStatus> libraries = jit::cuda::cuda_libraries();
  libraries.push_back(jit::cpu::llvm::status());
  for (const jit::LibraryStatus& library : libraries) {
    const std::string found =
        library.path.empty() ? absl::StrCat("not found: ", absl::StripPrefix(library.problem, "found no "))
                             : library.version + " at " + library.path;
    out << absl::StrFormat("  %-12s %s\n  %-12s set %s to choose the file\n", library.name, found, "",
                           library.variable);
  }
}

}  // namespace weft::train
