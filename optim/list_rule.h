// Rules that take all of a step's parameters at once, so that they can share launches.
//
// A `Rule` must have updated its parameter when it returns, since a user's rule may wrap it and go on to read
// the result. So a `ListRule` is an ordinary rule too, and gets a whole list only from a caller that
// recognizes it: the optimizer, or another list rule.
#pragma once

#include <functional>
#include <span>

#include "weft/optim/optimizer.h"

namespace weft::optim {

struct PendingUpdate {
  Update update;
  State* state;
};

struct ListRule {
  /// May change the updates.
  std::function<void(std::span<PendingUpdate>)> apply;

  void operator()(Update update, State& state) const;
};

/// Gives the updates to `rule`: together if it is a list rule, and else one after the other.
void apply_rule(const Rule& rule, std::span<PendingUpdate> updates);

}  // namespace weft::optim
