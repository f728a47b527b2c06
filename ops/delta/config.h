#pragma once

#include <cstdint>

#include "weft/dsl/dtype.h"
#include "weft/jit/runtime/device.h"

namespace weft::ops {

/// The tiles of the delta rule's kernels.
struct DeltaConfig {
  /// The tokens of a chunk.
  int64_t chunk = 32;
  /// A key's channels, with padding.
  int64_t key_width = 16;
  /// The value channels whose part of the state one instance of a scan keeps.
  int64_t value_block = 32;
  /// The value channels in one step of the gradients' sums.
  int64_t value_step = 32;
  int gradient_warps = 4;
  int stages = 2;
  /// For the kernels whose instances are single chunks.
  bool persistent = false;

  bool operator==(const DeltaConfig&) const = default;
};

DeltaConfig delta_config(const DeviceInfo& device, DType dtype, int64_t key_size);

}  // namespace weft::ops
