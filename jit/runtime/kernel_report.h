// What the compiler made of kernels, and where it had to take a slow path.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/jit/runtime/device.h"
#include "weft/jit/runtime/kernel_info.h"

namespace weft {

/// A slow path that the compiler took. The kernel's results are not affected.
struct Remark {
  enum class Kind : uint8_t { spill, narrow_access, slow_dot, serialized_wgmma, lost_pipelining };

  Kind kind = Kind::spill;
  /// The author's file and line.
  std::string place;
  std::string reason;

  bool operator==(const Remark&) const = default;
};

/// As in "narrow access".
std::string to_string(Remark::Kind kind);
/// As in "gemm.cc:12: narrow access: it moves one f32 at a time, because ...".
std::string to_string(const Remark& remark);

struct KernelReport {
  std::string name;
  KernelResources resources;
  std::vector<Remark> remarks;
  /// CUDA C++ or LLVM assembly. It is empty for the interpreter.
  std::string source;
};

/// All that this process has compiled for `device`, by name. Waits for those that are still being compiled.
std::vector<KernelReport> kernel_reports(Device device);

/// The remarks on the device's kernels that have this name and these resources, as a profile's row or a
/// tuner's trial gives them.
std::vector<Remark> remarks_on(const KernelInfo& kernel, Device device);

}  // namespace weft
