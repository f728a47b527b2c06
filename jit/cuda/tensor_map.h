// How a view is described to TMA.
//
// A window [begin, begin + size) of a dimension of n rows is known only on the device, yet the map is
// made on the host. So the dimension appears twice, with sizes n and n + 1, from a base n rows before
// the data. Row r of the window has the coordinates (n - size + r, begin + size): they add up to
// n + begin + r, and the first leaves its range exactly when r reaches the window's size.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/driver.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {

/// The most elements that a box has on one dimension.
constexpr int kMaxBoxExtent = 256;

struct TensorMapPlan {
  struct Dimension {
    /// The parameter's dimension.
    int source = 0;
    uint32_t box = 1;
    /// The second appearance of a windowed dimension.
    bool window_end = false;
    bool operator==(const Dimension&) const = default;
  };

  int parameter = 0;
  DType dtype = f32;
  int swizzle = 0;
  /// Innermost first.
  std::vector<Dimension> dimensions;

  /// For a memory operation that `suits_tma`, moving `box`, a part of its tile, at a time.
  static TensorMapPlan for_access(const ir::Kernel& kernel, const ir::Op& op, const Shape& box, int swizzle);

  void encode(const Argument& view, TensorMap& map) const;

  bool operator==(const TensorMapPlan&) const = default;
};

}  // namespace weft::jit::cuda
