// Helpers for activations that have heads.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"

namespace weft::nn {

/// [T,heads·d] as [T,heads,d].
inline Tensor by_head(const Tensor& x, int64_t heads) {
  return x.reshape({x.size(0), heads, x.size(1) / heads});
}

/// [T,heads,d] as [T,heads·d].
inline Tensor side_by_side(const Tensor& heads) {
  return heads.reshape({heads.size(0), heads.size(1) * heads.size(2)});
}

}  // namespace weft::nn
