// How a view is described to TMA.
//
// A window [begin, begin + size) of a dimension is known only on the device, yet the map is made on the
// host. So the dimension appears three times, and row r of the window has these coordinates:
//
//   coordinate          stride           size
//   2^30 - size + r     pitch            2^30       leaves its range exactly when r reaches `size`
//   begin + size        pitch            rows + 1
//   2^30                2^34 - pitch     2^30 + 1   takes 2^30 rows off again, modulo 2^64
//
// Moving the base address back would spare the third, but a load outside the range touches the base, and
// faults where that is not mapped. The idea is that of Triton's ragged descriptors.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/runtime/driver.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {

/// The most elements that a box has on one dimension.
constexpr int kMaxBoxExtent = 256;
constexpr int kWindowRange = 1 << 30;

struct TensorMapPlan {
  struct Dimension {
    enum class Role : uint8_t { whole, window, window_end, window_return };

    Role role = Role::whole;
    /// The parameter's dimension.
    int source = 0;
    uint32_t box = 1;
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
