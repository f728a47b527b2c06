// What the architectures share in describing their weights.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/nn/models/weights.h"

namespace weft::nn {

/// `prefix`, the expert's number, a dot and one of `names`, for each expert of a weight [E,N,K], whose N
/// rows the names share equally.
Spelling spell_each_expert(const Shape& shape, const std::string& prefix,
                           const std::vector<std::string>& names);

/// `rest`, but for one row of a matrix of `width` columns.
Initializer with_zero_row(Initializer rest, int64_t row, int64_t width);

}  // namespace weft::nn
