#include "weft/nn/recompute.h"

#include <absl/cleanup/cleanup.h>

#include <utility>
#include <vector>

#include "weft/nn/autograd/tape.h"

namespace weft::nn {
namespace {

using Variables = UnitRunner::Variables;
using Body = UnitRunner::Body;

thread_local bool is_repeating = false;
thread_local bool is_deferring = false;

Variables repeat(const Body& body, const Variables& inputs) {
  const absl::Cleanup restore = [before = std::exchange(is_repeating, true)] { is_repeating = before; };
  return body(inputs);
}

/// Records the whole body as one step.
Variables run_without_saving(const Body& body, const Variables& inputs) {
  Variables outputs;
  {
    const Tape::Pause pause;
    const absl::Cleanup restore = [before = std::exchange(is_deferring, true)] { is_deferring = before; };
    outputs = body(inputs);
  }
  std::vector<Gradient> gradients;
  for (Variable& output : outputs) {
    if (output.value().defined()) output = Variable::tracked(output.value());
    gradients.push_back(output.gradient());
  }
  Tape::record([body, inputs, gradients] {
    Tape tape;
    auto gradient = gradients.begin();
    for (const Variable& output : repeat(body, inputs)) {
      if (const Tensor dout = gradient++->take(); dout.defined()) output.gradient().add_shared(dout);
    }
    tape.backward();
  });
  return outputs;
}

}  // namespace

Variables Recompute::run(const Unit& unit, const Variables& inputs, const Body& body) {
  if (unit.kind != Unit::Kind::layer || !Tape::recording()) return around_->run(unit, inputs, body);
  return around_->run(unit, inputs,
                      [body](const Variables& given) { return run_without_saving(body, given); });
}

bool Recompute::repeating() { return is_repeating; }

bool Recompute::deferring() { return is_deferring; }

}  // namespace weft::nn
