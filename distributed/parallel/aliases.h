#pragma once

#include "weft/nn/module.h"

namespace weft::distributed {

/// Throws unless all holders of each id agree in shape, device, dtype and the trainable flag.
void require_equal_aliases(nn::Module& module);

}  // namespace weft::distributed
