// The instructions that a `dot` can become, and the choice among them.
#pragma once

#include <cstdint>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/target.h"

namespace weft::jit::cuda {

enum class MatrixUnit : uint8_t { wgmma, mma, fma };

struct MatrixInstruction {
  MatrixUnit unit;
  int operand_bytes;
  /// The terms of the sum that one instruction takes, along K.
  int depth;
  /// The least rows, columns and warps that a `dot` needs to use it.
  int rows;
  int columns;
  int warps;
  /// The neighbouring terms that a lane holds of a left operand in registers.
  int run;
  /// Whether an operand in shared memory may be contiguous along M or N. If not, it has to be K-major.
  bool transposes;
  /// Whether operands pass through registers, to be rounded. The instruction itself would truncate them.
  bool rounds;
  /// Null if every target has it.
  bool Features::* feature;

  /// Whether operand 0 or 1 can be read from shared memory that is contiguous along its `axis`.
  [[nodiscard]] bool reads_in_place(size_t operand, int axis) const {
    return !rounds && (transposes || axis == (operand == 0 ? 1 : 0));
  }
};

/// The fastest that the target has for `dot`. Plain FMAs serve any floats.
const MatrixInstruction& matrix_instruction(const ir::Kernel& kernel, const ir::Op& dot, int warps,
                                            const Target& target);

}  // namespace weft::jit::cuda
