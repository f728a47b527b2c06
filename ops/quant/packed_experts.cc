#include "weft/ops/quant/packed_experts.h"

#include <algorithm>
#include <string>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/moe/swiglu.h"
#include "weft/ops/moe/swiglu_math.h"
#include "weft/ops/quant/check_packed.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// From the activations' gradient before the routing weights, gives dh [R,2,I] and those weights' gradient.
void activation_backward(In dactive, In gates, In ups, In choices, In routing, Out dh, Out drouting,
                         float limit, const RowTile& tile) {
  for (Scalar row : tiles(dh.size(0), tile.rows)) {
    const Tile choice = choices.load({row}, {tile.rows}, -1);
    const Tile weight = routing.at({choice}).column();
    Tile products = zeros(tile.shape());
    for (Scalar column : range(0, dh.size(2), tile.columns)) {
      const Indices origin{row, column};
      const Tile gate = gates.load(origin, tile.shape());
      const Tile up = ups.load(origin, tile.shape());
      const Tile gradient = dactive.load(origin, tile.shape());
      products += gradient * swiglu(gate, up, limit);
      const auto [dgate, dup] = swiglu_gradient(gate, up, weight * gradient, limit);
      dh.select(1, 0).store(origin, dgate);
      dh.select(1, 1).store(origin, dup);
    }
    drouting.store_at({choice}, sum(products, 1).reshape({tile.rows}));
  }
}

void check_experts(Check& check, const PackedExperts& experts) {
  const PackedWeights& down = experts.down.weights;
  check_packed(check, "down", down);
  const Shape needed{down.experts(), (experts.up ? 1 : 2) * down.inputs(), down.outputs()};
  const auto fits_down = [&](const std::string& name, const PackedWeights& weights) {
    if (weights.shape == needed) return;
    throw ShapeError(check.message(name + " has shape " + to_string(weights.shape) + ", needs " +
                                   to_string(needed) + " to match down " + to_string(down.shape)));
  };
  fits_down("gate", experts.gate.weights);
  if (experts.up) fits_down("up", experts.up->weights);
}

}  // namespace

PackedExpertsResult packed_experts(const Tensor& x, const PackedExperts& experts, const DispatchPlan& plan,
                                   const Tensor& routing) {
  Check check("packed_experts");
  check_experts(check, experts);
  check.floats("x", x, {Check::kAny, experts.down.weights.outputs()});
  check.tensor("the plan's token_rows", plan.token_rows, {x.size(0), Check::kAny}, i32);
  check.tensor("routing", routing, plan.token_rows.shape(), f32);

  const auto project = [&](const PackedProjection& by, const Tensor& input, const Tensor& sources) {
    return packed_matmul(input, by.weights, plan.groups, sources, by.decoding);
  };
  const int64_t inner = experts.down.weights.inputs();
  const Tensor first = project(experts.gate, x, plan.row_tokens);
  const Tensor gate = first.slice(1, 0, inner);
  const Tensor up = experts.up ? project(*experts.up, x, plan.row_tokens) : first.slice(1, inner, 2 * inner);
  return {combine(project(experts.down, swiglu(gate, up, experts.swiglu_limit), {}), plan, routing),
          {plan, routing, gate, up}};
}

FusedExpertsGradients packed_experts_backward(const Tensor& dout, const PackedExperts& experts,
                                              const PackedExpertsCache& cache) {
  Check check("packed_experts_backward");
  check_experts(check, experts);
  const DispatchPlan& plan = cache.plan;
  const PackedWeights& down = experts.down.weights;
  const int64_t rows = plan.groups.rows();
  check.floats("the cache's gate", cache.gate, {rows, down.inputs()});
  check.tensor("dout", dout, {plan.token_rows.size(0), down.outputs()}, cache.gate.dtype());

  const auto project_back = [&](const PackedProjection& by, const Tensor& gradient, const Tensor& sources) {
    return packed_matmul_backward(gradient, by.weights, plan.groups, sources, by.decoding);
  };
  const Tensor dh = Tensor::empty({rows, 2, down.inputs()}, dout.dtype(), dout.device());
  const Tensor drouting = Tensor::empty(cache.routing.shape(), f32, dout.device());
  launch(activation_backward, project_back(experts.down, dout, plan.row_tokens), cache.gate, cache.up,
         plan.row_choices, contiguous(cache.routing).reshape({rows}), dh, drouting.reshape({rows}),
         experts.swiglu_limit,
         row_tile(dout.device(), std::min<int64_t>(down.inputs(), 256), /*per_thread=*/8));
  if (down.bias.defined()) {
    const Tensor biases = embedding(cast(down.bias, dout.dtype()), plan.row_experts);
    add_into(
        combine_backward(dout, biases, plan, cache.routing, {.y = false}, CombineStrategy::plane).weights,
        {drouting, true});
  }
  const Tensor drows = experts.up ? add(project_back(experts.gate, dh.select(1, 0), {}),
                                        project_back(*experts.up, dh.select(1, 1), {}))
                                  : project_back(experts.gate, dh.reshape({rows, 2 * down.inputs()}), {});
  return {dispatch_backward(drows, plan), drouting};
}

}  // namespace weft::ops
