#pragma once

#include "weft/nn/autograd/variable.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/ops/moe/activation.h"

namespace weft::nn {

/// The activation of x [T,P·I], whose columns are its P inputs side by side.
Variable activate(const ops::Activation& activation, const Variable& x);

/// The factor that a norm with this weight applies.
Variable norm_gain(const Variable& weight, NormWeight kind);

}  // namespace weft::nn
