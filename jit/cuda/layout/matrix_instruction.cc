#include "weft/jit/cuda/layout/matrix_instruction.h"

#include <array>

namespace weft::jit::cuda {
namespace {

// clang-format off
constexpr auto kTensorCores = std::to_array<MatrixInstruction>({
    // unit             bytes depth rows columns warps run transposes rounds feature
    {MatrixUnit::wgmma, 1,    32,   64,  16,     4,    4,  false,     false, &Features::wgmma},
    {MatrixUnit::wgmma, 2,    16,   64,  16,     4,    2,  true,      false, &Features::wgmma},
    {MatrixUnit::wgmma, 4,    8,    64,  16,     4,    2,  false,     true,  &Features::wgmma},  // TF32
    {MatrixUnit::mma,   2,    16,   16,  16,     1,    2,  true,      false, nullptr},
    {MatrixUnit::mma,   4,    16,   16,  16,     1,    2,  true,      false, nullptr},  // TF32, as a pair of k8.
});
// clang-format on
constexpr MatrixInstruction kFma{.unit = MatrixUnit::fma, .depth = 1, .transposes = true};

}  // namespace

const MatrixInstruction& matrix_instruction(const ir::Kernel& kernel, const ir::Op& dot, int warps,
                                            const Target& target) {
  const auto& [dtype, shape] = kernel.type(dot.operands[0]);
  const int64_t columns = kernel.type(dot.result()).shape[1];
  const bool needs_full_precision = dtype == f32 && dot.attribute(0) == 0;
  for (const MatrixInstruction& instruction : kTensorCores) {
    if (!needs_full_precision && instruction.operand_bytes == size_of(dtype) &&
        shape[0] >= instruction.rows && shape[1] >= instruction.depth && columns >= instruction.columns &&
        warps >= instruction.warps &&
        (instruction.feature == nullptr || target.features.*instruction.feature))
      return instruction;
  }
  return kFma;
}

}  // namespace weft::jit::cuda
