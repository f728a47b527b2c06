#pragma once

#include <string>

#include "weft/jit/cuda/generate.h"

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

/// Compiles with NVRTC, which needs no GPU, or takes the result from the disk cache. If WEFT_DUMP_DIR names
/// a folder, the source, the image and the log are also written there.
Cubin compile_program(const Program& program, const Target& target);

/// Throws a DeviceError unless NVRTC 12 or newer can be opened.
void require_nvrtc();

}  // namespace weft::jit::cuda
