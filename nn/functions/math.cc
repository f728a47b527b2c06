#include "weft/nn/math.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/math.h"

namespace weft::nn {
namespace {

Variable unary(const char* name, ops::UnaryFunction function, const Variable& x) {
  ops::Check(name).floats("x", x.value(), x.value().shape());
  const Tensor out = ops::unary(function, x.value());
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [function, x](const Tensor& dout) {
    x.gradient().add(ops::unary_backward(function, dout, x.value()));
  });
}

}  // namespace

Variable add(const Variable& x, float constant) {
  ops::Check("add").present("x", x.value());
  const Tensor number = Tensor::from_floats(std::array{constant}, {}, f32, x.value().device());
  return add(x, Variable(number.broadcast(x.value().shape())));
}

Variable subtract(const Variable& a, const Variable& b) { return add(a, scale(b, -1)); }

Variable multiply(const Variable& a, const Variable& b) {
  const Tensor out = ops::multiply(a.value(), b.value());
  if (!Tape::tracks(a, b)) return Variable(out);
  return Tape::record(out, [a, b](const Tensor& dout) {
    if (a.gradient().wanted()) a.gradient().add(ops::multiply(dout, b.value()));
    if (b.gradient().wanted()) b.gradient().add(ops::multiply(dout, a.value()));
  });
}

Variable exp(const Variable& x) { return unary("exp", ops::UnaryFunction::exp, x); }
Variable log(const Variable& x) { return unary("log", ops::UnaryFunction::log, x); }
Variable sigmoid(const Variable& x) { return unary("sigmoid", ops::UnaryFunction::sigmoid, x); }
Variable log_sigmoid(const Variable& x) { return unary("log_sigmoid", ops::UnaryFunction::log_sigmoid, x); }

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
