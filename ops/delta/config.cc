#include "weft/ops/delta/config.h"

#include <algorithm>

#include "weft/dsl/shape.h"

namespace weft::ops {

DeltaConfig delta_config(const DeviceInfo& device, DType dtype, int64_t key_size) {
  const int64_t width = std::max<int64_t>(next_power_of_two(key_size), 16);
  if (device.kind != DeviceKind::cuda) return {.key_width = width};
  // True f32 has no tensor cores, and the widest keys leave few registers for anything but the state.
  if (!is_half(dtype) || width > 128) {
    return {.chunk = 16, .key_width = width, .value_block = 16, .value_step = 16};
  }
  // A scan's 64 value channels are the rows of one wgmma. The gradients of 64 tokens need the registers that
  // only Hopper can move from the producer to the consumers.
  const bool hopper = device.cuda_generation == 90;
  return {.chunk = hopper ? 64 : 32,
          .key_width = width,
          .value_block = 64,
          .gradient_warps = 8,
          .stages = hopper ? 4 : 2,
          .persistent = hopper};
}

}  // namespace weft::ops
