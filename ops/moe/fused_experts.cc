#include "weft/ops/moe/fused_experts.h"

#include <algorithm>
#include <array>

#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/moe/swiglu_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// h [R,2,I] = x[tokens] · gate_upᵀ, for gate_up [E,2,I,H], and activations [R,I] = swiglu(h).
void experts_up(In x, In tokens, In gate_up, In list, Out h, Out activations, float limit,
                const GemmConfig& c) {
  const int64_t half = c.n / 2;
  const int64_t width = std::min(c.slice, half);
  for (auto [expert, rows, m, n] : group_tiles(list, h.size(2), half, c)) {
    const Tile at = tokens.slice(rows).load({m}, {c.m}, -1);
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(0, x.size(1), c.k).pipelined(c.stages)) {
      const Tile weights = gate_up[expert].load({0, n, k}, {2, half, c.k}).reshape({c.n, c.k});
      acc = dot(x.load({at, k}, {c.m, c.k}), weights.transposed(), acc);
    }
    for (int64_t j = 0; j < half; j += width) {
      const Tile gate = acc.slice(1, j, width);
      const Tile up = acc.slice(1, half + j, width);
      h.slice(rows).select(1, 0).store({m, n + j}, gate);
      h.slice(rows).select(1, 1).store({m, n + j}, up);
      activations.slice(rows).store({m, n + j}, swiglu(gate, up, limit));
    }
  }
}

/// From dout[tokens] · down, gives dh, the activations times their routing weights, and each column
/// tile's part of the routing weights' gradient.
void experts_down_backward(In dout, In tokens, In choices, In routing, In down, In h, In list, Out dh,
                           Out weighted, Out drouting_parts, float limit, const GemmConfig& c) {
  const int64_t width = std::min(c.slice, c.n);
  for (auto [expert, rows, m, n] : group_tiles(list, h.size(2), c.n, c)) {
    const Tile at = tokens.slice(rows).load({m}, {c.m}, -1);
    const Tile choice = choices.slice(rows).load({m}, {c.m}, -1);
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(0, dout.size(1), c.k).pipelined(c.stages)) {
      acc = dot(dout.load({at, k}, {c.m, c.k}), down[expert].load({k, n}, {c.k, c.n}), acc);
    }
    const Tile weight = routing.at({choice}).column();
    Tile dweight = zeros({c.m, 1});
    for (int64_t j = 0; j < c.n; j += width) {
      const Indices origin{m, n + j};
      const Tile gate = h.slice(rows).select(1, 0).load(origin, {c.m, width});
      const Tile up = h.slice(rows).select(1, 1).load(origin, {c.m, width});
      const Tile part = acc.slice(1, j, width);
      const Tile activation = swiglu(gate, up, limit);
      dweight += sum(part * activation, 1);
      const auto [dgate, dup] = swiglu_gradient(gate, up, weight * part, limit);
      // Rounding all three before the first store halves the registers that wait.
      const std::array results{(weight * activation).to(h.dtype()), dgate.to(h.dtype()), dup.to(h.dtype())};
      weighted.slice(rows).store(origin, results[0]);
      dh.slice(rows).select(1, 0).store(origin, results[1]);
      dh.slice(rows).select(1, 1).store(origin, results[2]);
    }
    drouting_parts[n / c.n].store_at({choice}, dweight.reshape({c.m}));
  }
}

/// `outputs` are dh, the weighted activations, and the routing weights' gradient.
void down_backward(const Tensor& dout, const ExpertWeights& weights, const DispatchPlan& plan,
                   const Tensor& routing, const Tensor& h, const tune::Tensors& outputs) {
  const Tensor& down = weights.down;
  const int64_t rows = h.size(0);
  const int64_t inner = h.size(2);
  tune::run({"experts_down_backward",
             down.shape(),
             {rows},
             {dout, down, h},
             outputs,
             product_operations(rows, inner, dout.size(1))},
            gemm_configs(h.device().info(),
                         {GemmKind::swiglu_backward, h.dtype(), rows / down.size(0), inner, dout.size(1)}),
            [&](const GemmConfig& c, const tune::Tensors& to) {
              const Tensor parts = Tensor::empty({ceil_div(inner, c.n), rows}, f32, h.device());
              launch(experts_down_backward, dout, plan.row_tokens, plan.row_choices, routing, down, h,
                     GroupLists::tiles(plan.groups, c.m), to[0], to[1], parts, weights.swiglu_limit, c);
              sum_leading(parts, {to[2]});
            });
}

struct Sizes {
  int64_t experts;
  int64_t rows;
  int64_t hidden;
  int64_t inner;
};

Sizes check_layer(Check& check, const Tensor& x, const ExpertWeights& weights, const DispatchPlan& plan,
                  const Tensor& routing) {
  check.floats("x", x, {Check::kAny, Check::kAny});
  check.tensor("the plan's token_rows", plan.token_rows, {x.size(0), Check::kAny}, i32);
  check.tensor("routing", routing, plan.token_rows.shape(), f32);
  check.tensor("down", weights.down, {plan.groups.count(), x.size(1), Check::kAny}, x.dtype());
  const Sizes sizes{plan.groups.count(), plan.groups.rows(), x.size(1), weights.down.size(2)};
  check.tensor("gate_up", weights.gate_up, {sizes.experts, 2 * sizes.inner, sizes.hidden}, x.dtype());
  check.positive("swiglu_limit", weights.swiglu_limit);
  return sizes;
}

}  // namespace

FusedExpertsResult fused_experts(const Tensor& x, const ExpertWeights& weights, const DispatchPlan& plan,
                                 const Tensor& routing) {
  Check check("fused_experts");
  const auto [experts, rows, hidden, inner] = check_layer(check, x, weights, plan, routing);

  const Tensor gate_up = weights.gate_up.reshape({experts, 2, inner, hidden});
  const Tensor h = Tensor::empty({rows, 2, inner}, x.dtype(), x.device());
  const Tensor activations = Tensor::empty({rows, inner}, x.dtype(), x.device());
  tune::run(
      {"experts_up",
       gate_up.shape(),
       {rows},
       {x, gate_up},
       {h, activations},
       product_operations(rows, 2 * inner, hidden)},
      gemm_configs(x.device().info(), {GemmKind::swiglu, x.dtype(), rows / experts, 2 * inner, hidden, true}),
      [&](const GemmConfig& c, const tune::Tensors& to) {
        launch(experts_up, x, plan.row_tokens, gate_up, GroupLists::tiles(plan.groups, c.m), to[0], to[1],
               weights.swiglu_limit, c);
      });
  const Tensor y = grouped_matmul(activations, weights.down.transposed(), plan.groups);
  return {combine(y, plan, routing), h.reshape({rows, 2 * inner})};
}

FusedExpertsGradients fused_experts_backward(const Tensor& dout, const Tensor& x,
                                             const ExpertWeights& weights, const DispatchPlan& plan,
                                             const Tensor& routing, const Tensor& preactivations,
                                             const Destination& dgate_up, const Destination& ddown) {
  Check check("fused_experts_backward");
  const auto [experts, rows, hidden, inner] = check_layer(check, x, weights, plan, routing);
  check.tensor("dout", dout, x.shape(), x.dtype());
  check.tensor("preactivations", preactivations, {rows, 2 * inner}, x.dtype());
  if (dgate_up.wanted()) check.floats("dgate_up", dgate_up.tensor, weights.gate_up.shape());
  if (ddown.wanted()) check.floats("ddown", ddown.tensor, weights.down.shape());

  const Device device = x.device();
  const Tensor dh = Tensor::empty({rows, 2 * inner}, x.dtype(), device);
  const Tensor drouting = Tensor::empty(routing.shape(), f32, device);
  {
    const Tensor weighted = Tensor::empty({rows, inner}, x.dtype(), device);
    down_backward(dout, weights, plan, contiguous(routing).reshape({rows}),
                  preactivations.reshape({rows, 2, inner}),
                  {dh.reshape({rows, 2, inner}), weighted, drouting.reshape({rows})});
    grouped_outer_product(dout, weighted, plan.groups, ddown, plan.row_tokens);
  }
  if (dgate_up.wanted()) {
    grouped_outer_product(x, dh, plan.groups, {dgate_up.tensor.transposed(), dgate_up.accumulate},
                          plan.row_tokens);
  }
  return {dispatch_backward(grouped_matmul(dh, weights.gate_up, plan.groups), plan), drouting};
}

}  // namespace weft::ops
