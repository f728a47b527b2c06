#pragma once

#include <algorithm>
#include <span>

#include "weft/jit/runtime/tensor.h"

namespace weft::jit {

/// How far two right results may differ, relative to their size, if they were rounded at different places in
/// the coarsest type among `tensors`: two units in the last place for a half. Absent tensors do not count.
inline double rounding_tolerance(std::span<const Tensor> tensors) {
  const auto any_is = [&](DType dtype) {
    return std::ranges::any_of(tensors, [&](const Tensor& x) { return x.defined() && x.dtype() == dtype; });
  };
  if (any_is(bf16)) return 0x1p-6;
  return any_is(f16) ? 0x1p-9 : 1e-4;
}

}  // namespace weft::jit
