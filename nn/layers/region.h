#pragma once

#include <functional>

#include "weft/nn/autograd/variable.h"

namespace weft::nn {

/// The stretch of a layer in which its weights may be one part of the whole, such as some of the heads.
/// Whoever cuts the weights sets these. By default there is one part, and they change nothing.
struct Region {
  using Hook = std::function<Variable(const Variable&)>;

  static Variable unchanged(const Variable& x) { return x; }

  /// For a value that every part reads, so that its gradient is the sum of theirs.
  Hook enter = unchanged;
  /// Sums the parts' results.
  Hook leave = unchanged;
  /// Puts the parts' columns side by side, for a step that needs them all.
  Hook gather = unchanged;
  /// Keeps this part's columns again.
  Hook scatter = unchanged;
};

}  // namespace weft::nn
