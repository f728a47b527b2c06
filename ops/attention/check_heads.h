#pragma once

#include "weft/ops/attention/attention.h"
#include "weft/ops/check.h"

namespace weft::ops {

/// Checks the options, and that k and v suit q whatever their numbers of tokens. Gives the scores' scale.
float check_heads(Check& check, const Qkv& in, const AttentionOptions& options,
                  int64_t max_key_size = kMaxHeadSize);

}  // namespace weft::ops
