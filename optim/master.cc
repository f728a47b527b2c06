#include "weft/optim/master.h"

#include <limits>
#include <utility>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::optim {

Rule with_masters(Rule rule, float loss_scale) {
  using Limits = std::numeric_limits<float>;
  ops::Check("with_masters").within("loss_scale", loss_scale, Limits::min(), Limits::max());
  return [rule = std::move(rule), loss_scale](Update update, State& state) {
    update.gradient.scale /= loss_scale;
    if (const Tensor parameter = update.weights.values; parameter.dtype() != f32) {
      // As vectors, all parameters share one kernel for the cast.
      if (!state.master.defined()) {
        state.master = ops::cast(parameter.reshape({parameter.elements()}), f32).reshape(parameter.shape());
      }
      update.weights = {.values = state.master, .rounded = parameter};
    }
    rule(std::move(update), state);
  };
}

}  // namespace weft::optim
