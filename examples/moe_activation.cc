// A new activation for experts, from its kernels to a training run.
//
// The library's fused expert layer has SwiGLU built in. To try another activation, write its two kernels,
// and put them between the library's dispatch, grouped products and combine. This one is a gated squared
// ReLU: max(gate, 0)² · up.
#include <cstdio>

#include "common.h"
#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/autograd/differentiable.h"
#include "weft/nn/functions.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/optim/adam.h"

using namespace weft;
using namespace weft::dsl;
using nn::Variable;
using Tensors = std::vector<Tensor>;

void forward_kernel(In gate, In up, Out y) {
  for (auto [m, n] : tiles(y.size(0), 16, y.size(1), 64)) {
    const Tile open = maximum(gate.load({m, n}, {16, 64}), 0.0F);
    y.store({m, n}, open * open * up.load({m, n}, {16, 64}));
  }
}

void backward_kernel(In dy, In gate, In up, Out dgate, Out dup) {
  for (auto [m, n] : tiles(dy.size(0), 16, dy.size(1), 64)) {
    const Tile open = maximum(gate.load({m, n}, {16, 64}), 0.0F);
    const Tile common = dy.load({m, n}, {16, 64}) * open;
    dgate.store({m, n}, 2 * common * up.load({m, n}, {16, 64}));
    dup.store({m, n}, common * open);
  }
}

const auto activation = nn::differentiable(
    [](const Tensor& gate, const Tensor& up) {
      Tensor y = empty_like(gate);
      launch(forward_kernel, gate, up, y);
      return y;
    },
    [](const Tensor& dy, const Tensor& gate, const Tensor& up) {
      Tensors gradients = {empty_like(gate), empty_like(up)};
      launch(backward_kernel, dy, gate, up, gradients[0], gradients[1]);
      return gradients;
    });

/// The library's operators become differentiable in the same way. Weights are [experts, in, out].
Variable experts(const Variable& x, const nn::Routed& routed, const Variable& gate, const Variable& up,
                 const Variable& down) {
  const ops::DispatchPlan plan = ops::plan_dispatch(routed.ids, down.value().size(0));
  const auto dispatch = nn::differentiable([=](const Tensor& tokens) { return ops::dispatch(tokens, plan); },
                                           [=](const Tensor& drows, const Tensor& /*tokens*/) {
                                             return Tensors{ops::dispatch_backward(drows, plan)};
                                           });
  const auto project = nn::differentiable(
      [=](const Tensor& rows, const Tensor& w) { return ops::grouped_matmul(rows, w, plan.groups); },
      [=](const Tensor& dy, const Tensor& rows, const Tensor& w) {
        const Tensor dw = empty_like(w);
        ops::grouped_outer_product(rows, dy, plan.groups, {dw});
        return Tensors{ops::grouped_matmul(dy, w.transposed(), plan.groups), dw};
      });
  const auto combine = nn::differentiable(
      [=](const Tensor& rows, const Tensor& weights) { return ops::combine(rows, plan, weights); },
      [=](const Tensor& dout, const Tensor& rows, const Tensor& weights) {
        const ops::CombineGradients gradients = ops::combine_backward(dout, rows, plan, weights);
        return Tensors{gradients.y, gradients.weights};
      });
  const Variable rows = dispatch(x);
  return combine(project(activation(project(rows, gate), project(rows, up)), down), routed.weights);
}

int main() {
  nn::check_gradients(activation, {randn({19, 70}), randn({19, 70})});

  // Four experts learn by heart which of 16 classes each of 256 random tokens has. The head is fixed.
  constexpr int64_t kTokens = 256;
  std::vector<float> classes(kTokens);
  for (int64_t t = 0; t < kTokens; ++t) classes[t] = t % 16;
  const Tensor labels = tensor_of(classes, {kTokens}, i32);
  const Tensor mean = tensor_of({1.0F / kTokens}, {1});
  const Variable x(randn({kTokens, 32}));
  const Variable head(randn({16, 32}, f32, 0.2F));
  const nn::Parameter router(randn({4, 32}, f32, 0.1F));
  const nn::Parameter gate(randn({4, 32, 64}, f32, 0.1F));
  const nn::Parameter up(randn({4, 32, 64}, f32, 0.1F));
  const nn::Parameter down(randn({4, 64, 32}, f32, 0.1F));

  optim::Optimizer optimizer(optim::adamw());
  float loss = 0;
  for (int step = 0; step <= 60; ++step) {
    nn::Tape tape;
    const nn::Routed routed = nn::route(nn::linear(x, router), {.top_k = 2, .renormalize = true});
    loss = nn::cross_entropy(experts(x, routed, gate, up, down), head, labels, mean).to_floats()[0] / kTokens;
    tape.backward();
    optimizer.step(std::vector{router, gate, up, down}, /*learning_rate=*/1e-2);
    if (step % 10 == 0) std::printf("step %2d  loss %.4f\n", step, loss);
  }
  // Guessing gives ln 16 = 2.77.
  if (loss < 0.05F) return 0;
  throw MismatchError("the experts did not learn");
}
