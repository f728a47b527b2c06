// A new activation for experts, in a training run.
//
// An activation is one pure function of tiles. The library's expert layer traces it into the epilogue of its
// first GEMM, and derives its gradient for the epilogue of the backward one. So it runs fused, as SwiGLU
// does.
#include <cstdio>

#include "common.h"
#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/optim/adam.h"

using namespace weft;
using namespace weft::dsl;
using nn::Variable;

/// A gated squared ReLU.
Tile activation(const Tile& gate, const Tile& up) {
  const Tile open = maximum(gate, 0.0F);
  return open * open * up;
}

/// A race in the fused kernels would show only on a full GPU.
void check_for_races() {
  const Tensor tokens = large_randn({16384, 1024}, bf16);
  const nn::Routed routed = nn::route(Variable(large_randn({16384, 16})), {.top_k = 4});
  const Variable gate_up(large_randn({16, 2 * 512, 1024}, bf16));
  const Variable down(large_randn({16, 1024, 512}, bf16));
  check_repeatable("experts", [&] {
    nn::Tape tape;
    const Variable x = Variable::tracked(tokens);
    const Variable y = nn::experts(x, routed, gate_up, down, activation);
    y.gradient().add_shared(tokens);
    tape.backward();
    return std::vector{y.value(), x.gradient().value()};
  });
}

int main() {
  // Five tokens, each with two of three experts. Weights are [experts, outputs, inputs], with the gate's rows
  // first.
  const Tensor ids = tensor_of({0, 1, 1, 2, 2, 0, 0, 2, 1, 0}, {5, 2}, i32);
  nn::check_gradients(
      [&](const Variable& x, const Variable& weights, const Variable& gate_up, const Variable& down) {
        return nn::experts(x, {ids, weights}, gate_up, down, activation);
      },
      {randn({5, 8}), randn({5, 2}), randn({3, 2 * 12, 8}), randn({3, 8, 12})});
  if (best_device().is_cuda()) check_for_races();

  // Four experts learn by heart which of 16 classes each of 256 random tokens has. The head is fixed.
  constexpr int64_t kTokens = 256;
  std::vector<float> classes(kTokens);
  for (int64_t t = 0; t < kTokens; ++t) classes[t] = t % 16;
  const Tensor labels = tensor_of(classes, {kTokens}, i32);
  const Tensor mean = tensor_of({1.0F / kTokens}, {1});
  const Variable x(randn({kTokens, 32}));
  const Variable head(randn({16, 32}, f32, 0.2F));
  const nn::Parameter router(randn({4, 32}, f32, 0.1F));
  const nn::Parameter gate_up(randn({4, 2 * 64, 32}, f32, 0.1F));
  const nn::Parameter down(randn({4, 32, 64}, f32, 0.1F));

  optim::Optimizer optimizer(optim::adamw());
  float loss = 0;
  for (int step = 0; step <= 60; ++step) {
    nn::Tape tape;
    const nn::Routed routed = nn::route(nn::linear(x, router), {.top_k = 2, .renormalize = true});
    const Variable y = nn::experts(x, routed, gate_up, down, activation);
    loss = nn::cross_entropy(y, head, labels, mean).to_floats()[0] / kTokens;
    tape.backward();
    optimizer.step(std::vector{router, gate_up, down}, /*learning_rate=*/1e-2);
    if (step % 10 == 0) std::printf("step %2d  loss %.4f\n", step, loss);
  }
  // Guessing gives ln 16 = 2.77.
  if (loss < 0.05F) return 0;
  throw MismatchError("the experts did not learn");
}
