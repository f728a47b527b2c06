// What an optimizer keeps between steps.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "weft/nn/parameter.h"

namespace weft::optim {

/// A rule's moments for one parameter. Each tensor has the parameter's shape, or is absent if the rule has no
/// use for it.
struct Moments {
  int64_t steps = 0;
  Tensor first;
  Tensor second;
  Tensor largest_second;
};

struct State {
  /// The f32 values of which the parameter is the rounded copy, or absent.
  Tensor master;
  std::optional<Moments> moments;
};

/// A parameter's state is created by its first gradient.
using States = std::map<nn::ParameterId, State>;

}  // namespace weft::optim
