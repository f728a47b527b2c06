#include "weft/optim/master.h"

#include <limits>
#include <span>
#include <utility>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/optim/list_rule.h"

namespace weft::optim {

Rule with_masters(Rule rule, float loss_scale) {
  using Limits = std::numeric_limits<float>;
  ops::Check("with_masters").within("loss_scale", loss_scale, Limits::min(), Limits::max());
  return ListRule{[rule = std::move(rule), loss_scale](std::span<PendingUpdate> pending) {
    for (auto& [update, state] : pending) {
      update.gradient.scale /= loss_scale;
      const Tensor parameter = update.weights.values;
      if (parameter.dtype() == f32) continue;
      // As vectors, all parameters share one kernel for the cast.
      if (!state->master.defined()) {
        state->master = ops::cast(parameter.reshape({parameter.elements()}), f32).reshape(parameter.shape());
      }
      update.weights = {.values = state->master, .rounded = parameter};
    }
    apply_rule(rule, pending);
  }};
}

}  // namespace weft::optim
