#include "weft/nn/elementwise.h"

#include <algorithm>
#include <numeric>

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/activations.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/elementwise/sum.h"

namespace weft::nn {
namespace {

constexpr int64_t kAny = ops::Check::kAny;

int64_t total(const std::vector<int64_t>& widths) { return std::reduce(widths.begin(), widths.end()); }

std::vector<Tensor> column_views(const Tensor& x, const std::vector<int64_t>& widths) {
  std::vector<Tensor> views;
  views.reserve(widths.size());
  int64_t end = 0;
  for (const int64_t width : widths) {
    end += width;
    views.push_back(x.slice(1, end - width, end));
  }
  return views;
}

/// An absent part counts as zeros, but one is present.
Tensor joined(const std::vector<Tensor>& parts, const std::vector<int64_t>& widths) {
  const Tensor& like = *std::ranges::find_if(parts, &Tensor::defined);
  Tensor out = Tensor::empty({like.size(0), total(widths)}, like.dtype(), like.device());
  const std::vector<Tensor> views = column_views(out, widths);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].defined()) {
      ops::copy(parts[i], views[i]);
    } else {
      ops::fill(views[i], 0);
    }
  }
  return out;
}

}  // namespace

Variable add(const Variable& a, const Variable& b) {
  const Tensor out = ops::add(a.value(), b.value());
  if (!Tape::tracks(a, b)) return Variable(out);
  return Tape::record(out, [da = a.gradient(), db = b.gradient()](const Tensor& dout) {
    da.add_shared(dout);
    db.add_shared(dout);
  });
}

Variable add_bias(const Variable& x, const Variable& bias) {
  ops::Check check("add_bias");
  check.floats("x", x.value(), {kAny, kAny});
  check.floats("bias", bias.value(), {x.value().size(1)});
  const Tensor out = ops::add(x.value(), bias.value().broadcast(x.value().shape()));
  if (!Tape::tracks(x, bias)) return Variable(out);
  return Tape::record(out, [dx = x.gradient(), dbias = bias.gradient()](const Tensor& dout) {
    if (dbias.wanted()) ops::sum_leading(dout, dbias.destination());
    dx.add_shared(dout);
  });
}

Variable scale(const Variable& x, float factor) {
  if (factor == 1) return x;
  const Tensor out = ops::scale(x.value(), factor);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out,
                      [factor, dx = x.gradient()](const Tensor& dout) { dx.add(ops::scale(dout, factor)); });
}

Variable swiglu(const Variable& gate_up, float limit) {
  ops::Check check("swiglu");
  check.floats("gate_up", gate_up.value(), {kAny, kAny});
  check.shape("gate_up", gate_up.value(), {kAny, round_up(gate_up.value().size(1), 2)});
  check.positive("limit", limit);
  return activate(ops::Swiglu{limit}, gate_up);
}

std::vector<Variable> split_columns(const Variable& x, const std::vector<int64_t>& widths) {
  ops::Check("split_columns").floats("x", x.value(), {kAny, total(widths)});
  const bool tracked = Tape::tracks(x);
  std::vector<Variable> parts;
  std::vector<Gradient> gradients;
  for (const Tensor& view : column_views(x.value(), widths)) {
    parts.push_back(tracked ? Variable::tracked(view) : Variable(view));
    gradients.push_back(parts.back().gradient());
  }
  if (!tracked) return parts;
  Tape::record([gradients, widths, dx = x.gradient()] {
    std::vector<Tensor> douts(gradients.size());
    std::ranges::transform(gradients, douts.begin(), &Gradient::take);
    if (std::ranges::any_of(douts, &Tensor::defined)) dx.add(joined(douts, widths));
  });
  return parts;
}

Variable join_columns(const std::vector<Variable>& parts) {
  if (parts.empty()) throw ValueError("join_columns: there are no parts, needs at least one");
  std::vector<Tensor> values;
  std::vector<int64_t> widths;
  std::vector<Gradient> gradients;
  for (const Variable& part : parts) {
    ops::Check("join_columns").floats("a part", part.value(), {kAny, kAny});
    values.push_back(part.value());
    widths.push_back(part.value().size(1));
    gradients.push_back(part.gradient());
  }
  const Tensor out = joined(values, widths);
  if (!Tape::recording() || std::ranges::none_of(gradients, &Gradient::wanted)) return Variable(out);
  return Tape::record(out, [gradients, widths](const Tensor& dout) {
    const std::vector<Tensor> views = column_views(dout, widths);
    for (size_t i = 0; i < views.size(); ++i) gradients[i].add_shared(views[i]);
  });
}

}  // namespace weft::nn
