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
  int64_t own = 0;
  int64_t step = 0;
  /// The head size, padded to a tile's extent.
  int64_t d = 0;
  int stages = 2;
  dsl::Schedule schedule;

  bool operator==(const AttentionConfig&) const = default;
};

enum class AttentionPass : uint8_t { forward, query_gradient, key_value_gradient };

std::string to_string(const AttentionConfig& c);

AttentionConfig default_attention_config(const DeviceInfo& device, AttentionPass pass, DType dtype,
                                         int64_t head_size);

/// What the tuner chooses from; the first is the default.
std::vector<AttentionConfig> attention_configs(const DeviceInfo& device, AttentionPass pass, DType dtype,
                                               int64_t head_size);

/// For `attention_of_last`, which is not tuned.
AttentionConfig last_token_config(DType dtype, int64_t head_size);

}  // namespace weft::ops
