#pragma once

#include "weft/jit/runtime/tensor.h"

namespace weft::nn {

/// [T,heads,d] as [T,heads·d].
inline Tensor side_by_side(const Tensor& heads) {
  return heads.reshape({heads.size(0), heads.size(1) * heads.size(2)});
}

}  // namespace weft::nn
