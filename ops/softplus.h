#pragma once

#include "weft/dsl/math.h"

namespace weft::ops {

/// In a kernel: log(1 + eˣ). The logarithm is 2·atanh(s) as a series, which stays exact where 1 + eˣ would
/// round to 1.
inline dsl::Tile softplus(const dsl::Tile& x) {
  const dsl::Tile power = exp(-abs(x));
  const dsl::Tile s = power / (2.0F + power);
  dsl::Tile series = dsl::zeros(x.shape());
  for (int odd = 15; odd > 0; odd -= 2) series = series * s * s + 1.0 / odd;
  return maximum(x, 0.0F) + 2.0F * s * series;
}

}  // namespace weft::ops
