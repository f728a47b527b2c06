#include "weft/jit/cuda/passes/enough_warps.h"

#include <algorithm>

#include "weft/jit/cuda/target.h"

namespace weft::jit::cuda {

ir::Kernel with_enough_warps(ir::Kernel kernel) {
  constexpr int64_t kCrowded = 128;
  constexpr int64_t kComfortable = 32;
  constexpr int64_t kMostWarps = 16;
  int& warps = kernel.schedule.warps;
  if (warps != dsl::Schedule().warps || contains(kernel.parallel_loop(), ir::OpKind::dot)) return kernel;
  int64_t largest = 0;
  ir::walk_uses(kernel.body,
                [&](ir::Value value) { largest = std::max(largest, kernel.type(value).elements()); });
  // No number of warps helps a tile that is larger still.
  if (largest >= kCrowded * kLanes * warps && largest <= 2 * kCrowded * kLanes * kMostWarps)
    warps = static_cast<int>(std::min(largest / (kComfortable * kLanes), kMostWarps));
  return kernel;
}

}  // namespace weft::jit::cuda
