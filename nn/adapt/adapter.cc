#include "weft/nn/adapt/adapter.h"

#include <cmath>
#include <utility>

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/dropout.h"

namespace weft::nn {
namespace {

Variable cast(const Variable& x, DType dtype) {
  if (x.value().dtype() == dtype) return x;
  const Tensor out = ops::cast(x.value(), dtype);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [dx = x.gradient()](const Tensor& dout) { dx.add_shared(dout); });
}

Variable dropout(const Variable& x, float rate, const Tensor& seed) {
  if (rate == 0) return x;
  const Tensor out = ops::dropout(x.value(), rate, seed);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(
      out, [rate, seed, dx = x.gradient()](const Tensor& dout) { dx.add(ops::dropout(dout, rate, seed)); });
}

Shape with_size(Shape shape, size_t from_last, int64_t size) {
  shape[shape.size() - from_last] = size;
  return shape;
}

}  // namespace

Adapter::Adapter(std::string name, const Shape& shape, Start start, const LoraOptions& options,
                 const Placement& placement)
    : name(std::move(name)), start_(start), options_(options) {
  const ops::Check check("LoRA");
  check.positive("the rank", static_cast<double>(options.rank));
  check.within("the dropout", options.dropout, 0, std::nextafter(1.0F, 0.0F));
  check.within("the weights' rank", static_cast<double>(shape.size()), 2, 3);
  a = placement.declare(with_size(shape, 2, options.rank));
  b = placement.declare(with_size(shape, 1, options.rank));
  if (options.dropout > 0) noise = Parameter::buffer(Tensor::unbacked({1}, i64, placement.device));
}

void Adapter::members(const Visitor& visit) {
  visit("a", a);
  visit("b", b);
  if (noise.value().defined()) visit("noise", noise);
}

float Adapter::start_dropout() const {
  if (options_.dropout == 0 || !(Tape::recording() || current_pass() == Pass::first)) return 0;
  // Recorded before the steps that draw the mask again, so it runs after them.
  if (Tape::recording()) Tape::record([seed = noise.value()] { ops::advance_seed(seed); });
  return static_cast<float>(options_.dropout);
}

void Adapter::join(Loras& adapters, int64_t outputs) const {
  adapters.add({.a = a.value(),
                .b = b.value(),
                .first_output = outputs * start_.before / start_.of,
                .scale = static_cast<float>(options_.factor()),
                .dropout = start_dropout(),
                .seed = noise.value()},
               a.gradient(), b.gradient());
}

Variable Adapter::reduce(const Variable& x) const {
  const Variable input = cast(dropout(x, start_dropout(), noise.value()), a.value().dtype());
  return scale(linear(input, a), static_cast<float>(options_.factor()));
}

Loras for_pass(const std::vector<Adapter>& adapters, int64_t outputs) {
  Loras all;
  for (const Adapter& adapter : adapters) adapter.join(all, outputs);
  return all;
}

void visit_adapters(const Visitor& visit, std::vector<Adapter>& adapters) {
  for (Adapter& adapter : adapters) visit(adapter.name + "_adapter", adapter);
}

}  // namespace weft::nn
