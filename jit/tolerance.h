#pragma once

#include <algorithm>
#include <span>

#include "weft/jit/runtime/tensor.h"

namespace weft::jit {

/// How far two right results may differ, relative to their size, if they were rounded at different places in
/// the coarsest type among `tensors`: two units in the last place for a narrow float. Absent tensors do not
/// count.
inline double rounding_tolerance(std::span<const Tensor> tensors) {
  double tolerance = 1e-4;
  for (const Tensor& x : tensors) {
    if (x.defined() && is_float(x.dtype()))
      tolerance = std::max(tolerance, 2.0 / (1 << ir::info(x.dtype()).mantissa_bits));
  }
  return tolerance;
}

}  // namespace weft::jit
