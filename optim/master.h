#pragma once

#include "weft/optim/optimizer.h"  // IWYU pragma: export

namespace weft::optim {

/// Mixed precision: makes `rule` update f32 master weights of each parameter, so that updates too small for
/// an f16 or bf16 weight still add up. The rule's own kernel rounds the master into the parameter. An f32
/// parameter is its own master. Gradients are divided by `loss_scale` before `rule`, and any clipping inside
/// it, sees them.
Rule with_masters(Rule rule, float loss_scale = 1);

}  // namespace weft::optim
