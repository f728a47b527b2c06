// The optimizers on their own.
#include <vector>

#include "weft/bench/agreement.h"
#include "weft/bench/gpu_timing.h"
#include "weft/ops/optimizer/muon.h"
#include "weft/optim/adam.h"
#include "weft/optim/clip.h"
#include "weft/optim/master.h"

namespace weft::bench {
namespace {

/// The arguments are the number of matrices, and their rows and columns.
void newton_schulz(benchmark::State& state) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const Tensor stack = random_tensor({state.range(0), state.range(1), state.range(2)}, bf16, *device);
  const auto run = [&] { return ops::orthogonalize(stack, bf16).multiplied(); };
  time_on_gpu(state, *device, run);
  print_profile(run);
  // The steps enlarge bf16's roundings beyond what a check could tell from a fault, so it takes f16.
  const Tensor last = stack.slice(0, stack.size(0) - 1, stack.size(0));
  check_agreement(state, ops::orthogonalize(stack, f16).multiplied().select(0, stack.size(0) - 1),
                  ops::orthogonalize(last, f32).multiplied());
}

/// Clipping by the global norm and AdamW on f32 masters. The arguments are the number of parameters, and the
/// elements of each.
void adamw_step(benchmark::State& state) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  std::vector<nn::Parameter> parameters;
  std::vector<Tensor> gradients;
  for (int64_t i = 0; i < state.range(0); ++i) {
    parameters.emplace_back(Tensor::zeros({state.range(1)}, bf16, *device));
    gradients.push_back(random_tensor({state.range(1)}, f32, *device));
  }
  optim::Optimizer optimizer(optim::with_masters(optim::adamw()));
  const auto step = [&] {
    for (size_t i = 0; i < parameters.size(); ++i) parameters[i].gradient().add(gradients[i]);
    optimizer.step(parameters, 1e-4, optim::clip_by_global_norm(parameters, 1));
  };
  time_on_gpu(state, *device, step);
  print_profile(step);
}

BENCHMARK(newton_schulz)
    ->Name("gpu_newton_schulz")
    ->Args({32, 1024, 1024})
    ->Args({32, 1024, 512})
    ->Args({1, 4096, 4096})
    ->Apply(timed_once);
BENCHMARK(adamw_step)->Name("gpu_adamw")->Args({400, 16384})->Args({200, 4 << 20})->Apply(timed_once);

}  // namespace
}  // namespace weft::bench
