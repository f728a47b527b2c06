#pragma once

#include <string_view>

#include "weft/ops/check.h"
#include "weft/ops/quant/packed_weights.h"

namespace weft::ops {

/// Throws unless the tensors fit the scheme, the shape and the block.
void check_packed(Check& check, std::string_view name, const PackedWeights& weights);

}  // namespace weft::ops
