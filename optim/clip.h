#pragma once

#include <span>

#include "weft/nn/parameter.h"
#include "weft/ops/optimizer/gradient_norm.h"

namespace weft::optim {

/// Takes one norm over all the parameters' gradients, each tie once. The gradients stay as they are: the
/// optimizer applies the factor as it reads them. `max_norm` may be infinite. With no gradient at all,
/// the result's tensors are absent.
ops::GradientClip clip_by_global_norm(std::span<const nn::Parameter> parameters, float max_norm);

}  // namespace weft::optim
