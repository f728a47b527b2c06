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
void time_attention(benchmark::State& state, int64_t value_size) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const int64_t length = state.range(3);
  std::vector<int64_t> boundaries;
  for (int64_t i = 0; i <= state.range(0); ++i) boundaries.push_back(i * length);
  const ops::PackedLayout layout(boundaries, *device);
  const int64_t key_size = state.range(4);
  const auto heads = [&](int64_t count, int64_t size) {
    return random_tensor({layout.tokens(), count, size}, bf16, *device);
  };
  const auto qkv = [&] {
    return ops::Qkv{heads(state.range(1), key_size), heads(state.range(2), key_size),
                    heads(state.range(2), value_size)};
  };
  const ops::Qkv in = qkv();
  const ops::Qkv gradients = qkv();
  const Tensor dout = heads(state.range(1), value_size);
  Tensor out;
  const auto both = [&] { out = run_both_passes(in, layout, dout, gradients); };
  // The least work is four matmuls over the keys' channels and three over the values', each on half the
  // scores.
  const int64_t operations = layout.tokens() * state.range(1) * length * (4 * key_size + 3 * value_size);
  report_flops(state, static_cast<double>(operations), time_on_gpu(state, *device, both));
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

void attention(benchmark::State& state) { time_attention(state, state.range(4)); }
/// One more argument is the head size of the values.
void wide_attention(benchmark::State& state) { time_attention(state, state.range(5)); }

BENCHMARK(attention)
    ->Name("gpu_attention")
    ->Args({8, 16, 8, 2048, 64})
    ->Args({4, 32, 4, 4096, 128})
    ->Apply(timed_once);
BENCHMARK(wide_attention)
    ->Name("gpu_wide_attention")
    ->Args({4, 16, 2, 4096, 256, 256})
    ->Args({4, 16, 16, 4096, 192, 128})
    ->Args({2, 16, 2, 4096, 512, 512})
    ->Apply(timed_once);

}  // namespace
}  // namespace weft::bench
