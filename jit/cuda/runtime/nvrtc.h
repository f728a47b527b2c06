#pragma once

#include <string>
#include <vector>

#include "weft/jit/cache/dump.h"
#include "weft/jit/cuda/generate.h"
#include "weft/jit/runtime/kernel_info.h"

namespace weft::jit::cuda {

struct Cubin {
  std::string image;
  /// What the assembler reported.
  std::string log;

  [[nodiscard]] int registers() const;
  [[nodiscard]] int spilled_bytes() const;
  /// Whether it had to wait after every wgmma, which halves the tensor cores' speed.
  [[nodiscard]] bool serializes_wgmma() const;

  /// The log, a zero byte and the image.
  [[nodiscard]] std::string to_bytes() const { return log + '\0' + image; }
  static Cubin from_bytes(const std::string& bytes);
};

/// Compiles with NVRTC, which needs no GPU, or takes the result from an imported file or the disk cache.
/// `dump` gets the source, the PTX, the image, the assembler's log and the resources.
Cubin compile_program(const Program& program, const Target& target, const Dump& dump = {});

KernelResources resources_of(const Program& program, const Cubin& cubin);
std::vector<Remark> remarks_of(const Program& program, const Cubin& cubin);

/// Throws a DeviceError unless NVRTC 12 or newer can be opened, and knows this compute capability, such
/// as 90.
void require_nvrtc(int capability);

/// While one lives, `require_nvrtc` asks nothing of this thread.
class NvrtcNotRequired {
 public:
  NvrtcNotRequired();
  NvrtcNotRequired(const NvrtcNotRequired&) = delete;
  NvrtcNotRequired& operator=(const NvrtcNotRequired&) = delete;
  ~NvrtcNotRequired();
};

}  // namespace weft::jit::cuda
