#include "weft/nn/math.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "weft/dsl/error.h"
#include "weft/dsl/functions.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/activations.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/activate.h"
#include "weft/ops/elementwise/segments.h"

namespace weft::nn {
namespace {

using dsl::Tile;

Variable unary(const char* name, const Variable& x, const ops::Activation& function) {
  ops::Check(name).floats("x", x.value(), x.value().shape());
  return activate(function, x);
}

Tensor product(const Tensor& a, const Tensor& b) {
  return ops::activate([](const Tile& left, const Tile& right) { return left * right; }, {a, b});
}

}  // namespace

Variable add(const Variable& x, float constant) {
  ops::Check("add").present("x", x.value());
  const Tensor number = Tensor::from_floats(std::array{constant}, {}, f32, x.value().device());
  return add(x, Variable(number.broadcast(x.value().shape())));
}

Variable subtract(const Variable& a, const Variable& b) { return add(a, scale(b, -1)); }

Variable multiply(const Variable& a, const Variable& b) {
  ops::Check check("multiply");
  check.floats("a", a.value(), a.value().shape());
  check.floats("b", b.value(), a.value().shape());
  const Tensor out = product(a.value(), b.value());
  if (!Tape::tracks(a, b)) return Variable(out);
  return Tape::record(out, [a, b](const Tensor& dout) {
    if (a.gradient().wanted()) a.gradient().add(product(dout, b.value()));
    if (b.gradient().wanted()) b.gradient().add(product(dout, a.value()));
  });
}

Variable exp(const Variable& x) {
  return unary("exp", x, [](const Tile& t) { return dsl::exp(t); });
}
Variable log(const Variable& x) {
  return unary("log", x, [](const Tile& t) { return dsl::log(t); });
}
Variable sigmoid(const Variable& x) {
  return unary("sigmoid", x, [](const Tile& t) { return dsl::sigmoid(t); });
}

Variable log_sigmoid(const Variable& x) {
  // With `minimum` and `abs`, the slope at 0 would not be one half.
  return unary("log_sigmoid", x,
               [](const Tile& t) { return where(t < 0, t, 0) - log1p(dsl::exp(where(t < 0, t, -t))); });
}

Variable segment_sum(const Variable& x, const std::vector<int64_t>& boundaries) {
  ops::Check check("segment_sum");
  check.floats("x", x.value(), {ops::Check::kAny});
  const int64_t length = x.value().size(0);
  if (boundaries.empty() || boundaries.front() != 0 || boundaries.back() != length ||
      !std::ranges::is_sorted(boundaries)) {
    throw ValueError(check.message(absl::StrCat("the boundaries are ", to_string(boundaries),
                                                ", need to run from 0 to ", length, " and never fall")));
  }
  const Tensor bounds = Tensor::from_integers(boundaries, {std::ssize(boundaries)}, i32, x.value().device());
  const Tensor out = ops::segment_sum(x.value(), bounds);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [bounds, length, dx = x.gradient()](const Tensor& dout) {
    const Tensor spread = Tensor::empty({length}, dx.dtype(), dout.device());
    ops::fill_segments(dout, bounds, spread);
    dx.add(spread);
  });
}

}  // namespace weft::nn
