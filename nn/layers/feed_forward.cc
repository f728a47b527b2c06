#include "weft/nn/layers/feed_forward.h"

#include "weft/nn/elementwise.h"

namespace weft::nn {

FeedForward::FeedForward(int64_t hidden, int64_t width, const Placement& placement, bool has_bias)
    : gate_up(hidden, 2 * width, placement, has_bias), down(width, hidden, placement, has_bias) {}

void FeedForward::members(const Visitor& visit) {
  visit("gate_up", gate_up);
  visit("down", down);
}

Variable FeedForward::forward(const Variable& x) const {
  return down.biased(region.leave(down.product(swiglu(gate_up.forward(region.enter(x)), swiglu_limit))));
}

}  // namespace weft::nn
