// Causal attention in bf16, forward and backward.
#include <vector>

#include "weft/bench/agreement.h"
#include "weft/bench/gpu_timing.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::bench {
namespace {

/// Gives the output, and writes the gradients.
Tensor run_both_passes(const ops::Qkv& in, const ops::PackedLayout& layout, const Tensor& dout,
                       const ops::Qkv& gradients) {
  const ops::AttentionResult result = ops::attention(in, layout);
  ops::attention_backward(dout, in, result, layout, gradients);
  return result.out;
}

/// The arguments are the batch, heads, key heads, sequence length and head size.
void attention(benchmark::State& state) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const int64_t length = state.range(3);
  std::vector<int64_t> boundaries;
  for (int64_t i = 0; i <= state.range(0); ++i) boundaries.push_back(i * length);
  const ops::PackedLayout layout(boundaries, *device);
  const auto heads = [&](int64_t count) {
    return random_tensor({layout.tokens(), count, state.range(4)}, bf16, *device);
  };
  const ops::Qkv in{heads(state.range(1)), heads(state.range(2)), heads(state.range(2))};
  const ops::Qkv gradients{heads(state.range(1)), heads(state.range(2)), heads(state.range(2))};
  const Tensor dout = heads(state.range(1));
  Tensor out;
  const auto both = [&] { out = run_both_passes(in, layout, dout, gradients); };
  report_flops(state, 7.0 * static_cast<double>(dout.elements() * length), time_on_gpu(state, *device, both));
  print_profile(both);

  // The first document again, in f32, which takes no tensor cores.
  const auto first = [&](const Tensor& tensor) { return ops::cast(tensor.slice(0, 0, length), f32); };
  const auto room = [&](const Tensor& tensor) { return Tensor::empty(first(tensor).shape(), f32, *device); };
  const ops::Qkv expected{room(in.q), room(in.k), room(in.v)};
  check_agreement(state, first(out),
                  run_both_passes({first(in.q), first(in.k), first(in.v)}, {{0, length}, *device},
                                  first(dout), expected));
  for (const auto part : {&ops::Qkv::q, &ops::Qkv::k, &ops::Qkv::v})
    check_agreement(state, first(gradients.*part), expected.*part);
}

BENCHMARK(attention)
    ->Name("gpu_attention")
    ->Args({8, 16, 8, 2048, 64})
    ->Args({4, 32, 4, 4096, 128})
    ->Apply(timed_once);

}  // namespace
}  // namespace weft::bench
