#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/dsl/dtype.h"
#include "weft/dsl/schedule.h"
#include "weft/jit/runtime/device.h"

namespace weft::ops {

struct AttentionConfig {
  /// The tokens that a program instance owns, and those that it takes at each step.
  int64_t block = 0;
  int64_t step = 0;
  /// The head size of q and k, and that of v, padded to the width of a `HeadBlock`.
  int64_t key_width = 0;
  int64_t value_width = 0;
  int stages = 2;
  dsl::Schedule schedule;
  /// In backward, a step's second load stands after its first matmul. The two loads then get a pipeline each,
  /// and three buffers serve where shared memory has no room for two stages of both.
  bool separate_rings = false;

  bool operator==(const AttentionConfig&) const = default;
};

/// What a kernel computes. The last two together stand in for `dkv`.
enum class AttentionPass : uint8_t { forward, dq, dkv, dk, dv };

/// What decides the tiles.
struct HeadShape {
  DType dtype;
  int64_t key_size;
  int64_t value_size;
};

std::string to_string(const AttentionConfig& c);

/// Whether one kernel has the registers for both dK and dV.
bool fuses_dkv(const DeviceInfo& device, const HeadShape& head);

AttentionConfig default_attention_config(const DeviceInfo& device, AttentionPass pass, const HeadShape& head);

/// What the tuner chooses from; the first is the default.
std::vector<AttentionConfig> attention_configs(const DeviceInfo& device, AttentionPass pass,
                                               const HeadShape& head);

/// For `decode_attention`, which is not tuned.
AttentionConfig decode_config(const HeadShape& head);

}  // namespace weft::ops
