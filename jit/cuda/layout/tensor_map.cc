#include "weft/jit/cuda/layout/tensor_map.h"

#include <array>

#include "weft/jit/cuda/layout/layout.h"

namespace weft::jit::cuda {
namespace {

using Role = TensorMapPlan::Dimension::Role;

/// The driver's code for the element type. Only an addition needs more than its size.
int element_code(DType dtype) {
  constexpr int kF32 = 7;
  constexpr int kU64 = 4;
  if (dtype == f32) return kF32;
  return size_of(dtype) == 8 ? kU64 : ir::log2_of(size_of(dtype));
}

}  // namespace

TensorMapPlan TensorMapPlan::for_access(const ir::Kernel& kernel, const ir::Op& op, const Shape& box,
                                        int swizzle) {
  TensorMapPlan plan{op.access.parameter, kernel.parameter(op).dtype, swizzle};
  const auto& dimensions = op.access.dimensions;
  const auto is_window = [&](int d) { return dimensions[d].axis >= 0 && dimensions[d].windowed; };
  // Fixed dimensions have axis -1, and so come after the tile's.
  for (int axis = static_cast<int>(box.size()) - 1; axis >= -1; --axis) {
    for (int d = 0; d < std::ssize(dimensions); ++d) {
      if (dimensions[d].axis != axis) continue;
      plan.dimensions.push_back(
          {is_window(d) ? Role::window : Role::whole, d, axis < 0 ? 1 : static_cast<uint32_t>(box[axis])});
    }
  }
  for (int d = 0; d < std::ssize(dimensions); ++d) {
    if (is_window(d))
      plan.dimensions.insert(plan.dimensions.end(), {{Role::window_end, d}, {Role::window_return, d}});
  }
  return plan;
}

void TensorMapPlan::encode(const Argument& view, TensorMap& map) const {
  std::array<uint64_t, 5> sizes{};
  std::array<uint64_t, 5> strides{};
  std::array<uint32_t, 5> box{};
  constexpr std::array<uint32_t, 5> kSteps{1, 1, 1, 1, 1};
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const Dimension& dimension = dimensions[i];
    sizes[i] = view.sizes[dimension.source];
    strides[i] = view.strides[dimension.source] * size_of(dtype);
    box[i] = dimension.box;
    if (dimension.role == Role::window) sizes[i] = kWindowRange;
    if (dimension.role == Role::window_end) ++sizes[i];
    if (dimension.role == Role::window_return) {
      sizes[i] = kWindowRange + 1;
      strides[i] = (uint64_t{1} << 34) - strides[i];
    }
  }
  driver().encode_tensor_map(&map, element_code(dtype), static_cast<uint32_t>(dimensions.size()), view.data,
                             sizes.data(), &strides[1], box.data(), kSteps.data(), 0,
                             swizzle == 0 ? 0 : ir::log2_of(swizzle / 16), kPromoteTo256Bytes, 0);
}

}  // namespace weft::jit::cuda
