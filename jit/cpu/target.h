#pragma once

#include <string>

namespace weft::jit::cpu {

/// What code is compiled for.
struct Target {
  /// LLVM's names for the processor and for its extensions.
  std::string processor;
  std::string features;
  /// The vector unit that loops are shaped for. Any shape is correct on any processor.
  int vector_bytes = 16;
  int vector_registers = 16;

  /// The f32 elements of one vector.
  [[nodiscard]] int lanes() const { return vector_bytes / 4; }
};

}  // namespace weft::jit::cpu
