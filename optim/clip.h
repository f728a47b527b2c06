#pragma once

#include <span>

#include "weft/optim/optimizer.h"

namespace weft::optim {

/// Clamps each element of a gradient to ±`limit` before `rule` sees it.
Rule clipped_by_value(Rule rule, float limit);

/// Scales each gradient on its own to a norm of at most `max_norm` before `rule` sees it.
Rule clipped_by_norm(Rule rule, float max_norm);

/// Takes one norm over all the parameters' gradients, counting tied ones once. The gradients stay as they
/// are: the optimizer applies the factor as it reads them. `max_norm` may be infinite, and the last two
/// arguments are `ops::gradient_clip`'s. With no gradient at all, the result's tensors are absent.
ops::GradientClip clip_by_global_norm(std::span<const nn::Parameter> parameters, float max_norm,
                                      const Tensor& loss = {}, float loss_scale = 1);

}  // namespace weft::optim
