#include "weft/ops/optimizer/muon.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/optimizer/operand_views.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void momentum_kernel(const GradientView& gradient, const InOut& momentum, const Out& direction,
                     const Scalar& beta, const Scalar& gain, bool nesterov, int64_t extent) {
  for (const Scalar first : tiles(momentum.size(0), extent)) {
    const Tile g = gain * gradient.load(first, extent);
    const Tile m = beta * momentum.load({first}, {extent}) + g;
    direction.store({first}, nesterov ? g + beta * m : m);
    when(gradient.counts(), [&] { momentum.store({first}, m); });
  }
}

/// Each row of `x` is a matrix. `partials` is [tiles, rows].
void row_squares_kernel(const In& x, const Out& partials, int64_t extent) {
  for (const auto [row, tile] : grid(x.size(0), partials.size(0))) {
    const Tile value = x[row].load({tile * extent}, {extent});
    partials.store_at({tile, row}, sum(value * value));
  }
}

void normalize_kernel(const In& x, const In& squares, const Out& out, int64_t extent) {
  for (const auto [row, first] : tiles(x.size(0), 1, x.size(1), extent)) {
    out[row].store({first}, x[row].load({first}, {extent}) / maximum(sqrt(squares.at({row})), 1e-7F));
  }
}

/// out = weight·addend + gain·a·b, for each matrix of the stacks.
void stack_product_kernel(const In& a, const In& b, const std::optional<In>& addend, const Out& out,
                          const Scalar& weight, const Scalar& gain, const GemmConfig& c) {
  for (auto [matrix, m, n] : stack_tiles(out, c)) {
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(0, a.size(2), c.k).pipelined(c.stages)) {
      acc = dot(a[matrix].load({m, k}, {c.m, c.k}), b[matrix].load({k, n}, {c.k, c.n}), acc);
    }
    const int64_t width = std::min(c.slice, c.n);
    for (int64_t column = 0; column < c.n; column += width) {
      Tile part = gain * acc.slice(1, column, width);
      if (addend) part += weight * (*addend)[matrix].load({m, n + column}, {c.m, width});
      out[matrix].store({m, n + column}, part);
    }
  }
}

void descend_kernel(const WeightsView& weights, const GradientView& direction, const In& coefficients,
                    int64_t extent) {
  for (const Scalar first : tiles(weights.values.size(0), extent)) {
    when(direction.counts(), [&] {
      weights.store(first, coefficients.at({0}) * weights.values.load({first}, {extent}) -
                               coefficients.at({1}) * direction.load(first, extent));
    });
  }
}

/// Each matrix over its Frobenius norm.
Tensor normalized(const Tensor& stack, DType dtype) {
  const Device device = stack.device();
  const Tensor rows = stack.reshape({stack.size(0), -1});
  const int64_t extent = tile_elements(device, /*per_thread=*/32);
  const Tensor partials = Tensor::empty({ceil_div(rows.size(1), extent), rows.size(0)}, f32, device);
  launch(row_squares_kernel, rows, partials, extent);
  const Tensor squares = Tensor::empty({rows.size(0)}, f32, device);
  sum_leading(partials, {squares});
  const Tensor out = Tensor::empty(rows.shape(), dtype, device);
  launch(normalize_kernel, rows, squares, out, extent);
  return out.reshape(stack.shape());
}

Tensor stack_product(const Tensor& a, const Tensor& b, float gain = 1, const Tensor& addend = {},
                     float weight = 0) {
  Tensor out = Tensor::empty({a.size(0), a.size(1), b.size(2)}, a.dtype(), a.device());
  const GemmProblem problem{GemmKind::dense, a.dtype(), a.size(0) * a.size(1), b.size(2), a.size(2)};
  launch(stack_product_kernel, a, b, addend, out, weight, gain,
         gemm_configs(a.device().info(), problem).front());
  return out;
}

}  // namespace

Tensor advance_momentum(const ScaledGradient& gradient, const Tensor& momentum, const MomentumRule& rule) {
  Check check("advance_momentum");
  const Tensor state = flat_state(check, "the momentum", momentum, momentum.shape());
  check.within("beta", rule.beta, 0, std::nextafter(1.0F, 0.0F));
  const Tensor direction = Tensor::empty(state.shape(), f32, state.device());
  launch(momentum_kernel, flat(check, gradient, momentum.shape()), state, direction, rule.beta,
         rule.average ? 1 - rule.beta : 1.0F, rule.nesterov, update_extent(state.device()));
  return direction.reshape(momentum.shape());
}

Tensor orthogonalize(const Tensor& stack, DType dtype) {
  Check check("orthogonalize");
  check.floats("stack", stack, {Check::kAny, Check::kAny, Check::kAny});
  if (check.flat("stack", stack).elements() == 0) {
    throw ShapeError(
        check.message("stack has shape " + weft::to_string(stack.shape()) + ", needs some elements"));
  }
  if (!is_float(dtype))
    throw DTypeError(check.message("dtype is " + weft::to_string(dtype) + ", needs a float"));

  constexpr int kSteps = 5;
  constexpr std::array kQuintic{3.4445F, -4.775F, 2.0315F};
  // The Gram matrix is taken along the shorter side. It is symmetric, so a tall X needs no transposing.
  const bool is_tall = stack.size(1) > stack.size(2);
  Tensor x = normalized(stack, dtype);
  for (int step = 0; step < kSteps; ++step) {
    const Tensor gram = is_tall ? stack_product(x.transposed(), x) : stack_product(x, x.transposed());
    const Tensor mix = stack_product(gram, gram, kQuintic[2], gram, kQuintic[1]);
    x = stack_product(is_tall ? x : mix, is_tall ? mix : x, 1, x, kQuintic[0]);
  }
  return x;
}

void descend(const Weights& weights, const ScaledGradient& direction, const Tensor& coefficients) {
  Check check("descend");
  const Shape& shape = weights.values.shape();
  const Weights flat_weights = flat(check, weights, shape);
  check.tensor("coefficients", coefficients, {2}, f32);
  launch(descend_kernel, flat_weights, flat(check, direction, shape), coefficients,
         update_extent(coefficients.device()));
}

}  // namespace weft::ops
