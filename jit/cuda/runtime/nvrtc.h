#pragma once

#include <string>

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
  [[nodiscard]] bool serializes_products() const;
};

/// Compiles with NVRTC, which needs no GPU, or takes the result from the disk cache. `dump` gets the source,
/// the PTX, the image, the assembler's log and the resources.
Cubin compile_program(const Program& program, const Target& target, const Dump& dump = {});

KernelResources resources_of(const Program& program, const Cubin& cubin);

/// Throws a DeviceError unless NVRTC 12 or newer can be opened, and knows this compute capability, such
/// as 90.
void require_nvrtc(int capability);

}  // namespace weft::jit::cuda
