#pragma once

#include "weft/dsl/dtype.h"
#include "weft/jit/runtime/device.h"

namespace weft::ops {

struct Peak {
  double operations_per_second = 0;
  /// Read and written.
  double bytes_per_second = 0;
};

/// The best of a few runs of a large `matmul` in `dtype`, and of a large `copy`.
Peak measure_peak(Device device, DType dtype);

}  // namespace weft::ops
