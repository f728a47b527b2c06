#include "weft/nn/recompute.h"

#include <vector>

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"

namespace weft::nn {
namespace {

using Variables = UnitRunner::Variables;
using Body = UnitRunner::Body;

Variables first_pass(const Body& body, const Variables& inputs) {
  const Tape::Pause pause;
  const PassScope scope(Pass::first);
  return body(inputs);
}

Variables second_pass(const Body& body, const Variables& inputs) {
  const PassScope scope(Pass::second);
  return body(inputs);
}

/// Records the whole body as one step.
Variables run_without_saving(const Body& body, const Variables& inputs) {
  Variables outputs = first_pass(body, inputs);
  std::vector<Gradient> gradients;
  for (Variable& output : outputs) {
    if (output.value().defined()) output = Variable::tracked(output.value());
    gradients.push_back(output.gradient());
  }
  Tape::record([body, inputs, gradients] {
    Tape tape;
    auto gradient = gradients.begin();
    for (const Variable& output : second_pass(body, inputs)) {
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

}  // namespace weft::nn
