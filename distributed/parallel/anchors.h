// What the collectives on the tape share, so that all ranks go through backward together.
#pragma once

#include <span>
#include <string>

#include "weft/distributed/parallel/static_step.h"
#include "weft/nn/autograd/variable.h"

namespace weft::distributed {

/// Gives a gradient of zeros, a zero anchor, to each sum that is absent here but not on some other rank of
/// the group. One that no rank has stays absent. So all ranks then make the same collectives.
void anchor_gradients(const Communicator& group, std::span<const nn::Gradient> gradients,
                      const std::string& what);

}  // namespace weft::distributed
