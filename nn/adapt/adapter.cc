#include "weft/nn/adapt/adapter.h"

#include <cmath>
#include <utility>

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/experts.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/arithmetic.h"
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
  if (rate == 0 || !(Tape::recording() || current_pass() == Pass::first)) return x;
  const Tensor out = ops::dropout(x.value(), rate, seed);
  if (Tape::recording()) Tape::record([seed] { ops::advance_seed(seed); });
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(
      out, [rate, seed, dx = x.gradient()](const Tensor& dout) { dx.add(ops::dropout(dout, rate, seed)); });
}

/// In the weights' dtype.
Variable project(const Variable& x, const Variable& weights, const ops::RowGroups* groups) {
  const Variable input = cast(x, weights.value().dtype());
  return groups == nullptr ? linear(input, weights) : grouped_linear(input, weights, *groups);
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

Variable Adapter::reduce(const Variable& x, const ops::RowGroups* groups) const {
  const Variable input = dropout(x, static_cast<float>(options_.dropout), noise.value());
  return scale(project(input, a, groups), static_cast<float>(options_.factor()));
}

Variable Adapter::add_to(const Variable& y, const Variable& x, const ops::RowGroups* groups) const {
  const Variable update = cast(project(reduce(x, groups), b, groups), y.value().dtype());
  const int64_t begin = y.value().size(1) * start_.before / start_.of;
  const int64_t end = begin + update.value().size(1);
  ops::add_into(update.value(), {y.value().slice(1, begin, end), /*accumulate=*/true});
  if (!Tape::tracks(y, update)) return y;
  return Tape::record(y.value(),
                      [begin, end, dy = y.gradient(), dupdate = update.gradient()](const Tensor& dout) {
                        dupdate.add_shared(dout.slice(1, begin, end));
                        dy.add_shared(dout);
                      });
}

Variable with_updates(const std::vector<Adapter>& adapters, Variable y, const Variable& x,
                      const ops::RowGroups* groups) {
  for (const Adapter& adapter : adapters) y = adapter.add_to(y, x, groups);
  return y;
}

void visit_adapters(const Visitor& visit, std::vector<Adapter>& adapters) {
  for (Adapter& adapter : adapters) visit(adapter.name + "_adapter", adapter);
}

}  // namespace weft::nn
