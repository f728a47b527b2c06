// The gated delta rule in bf16, with q and k normalized inside it.
#include <vector>

#include "weft/bench/agreement.h"
#include "weft/bench/gpu_timing.h"
#include "weft/ops/delta/delta_rule.h"
#include "weft/ops/elementwise/activate.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::bench {
namespace {

constexpr ops::DeltaRuleOptions kNormalized{.normalize_qk = true};

ops::DeltaRuleInputs map_delta_inputs(const ops::DeltaRuleInputs& in, const auto& change) {
  return {change(in.q), change(in.k), change(in.v), change(in.log_decay), change(in.beta)};
}

/// The arguments are the batch, heads, key heads, sequence length and head size.
void time_delta_rule(benchmark::State& state, bool has_backward) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const int64_t length = state.range(3);
  std::vector<int64_t> boundaries;
  for (int64_t i = 0; i <= state.range(0); ++i) boundaries.push_back(i * length);
  const ops::PackedLayout layout(boundaries, *device);
  const auto heads = [&](int64_t count) {
    return random_tensor({layout.tokens(), count, state.range(4)}, bf16, *device);
  };
  const auto gate = [&](const ops::Activation& function, DType dtype) {
    return ops::activate(function, {random_tensor({layout.tokens(), state.range(1)}, dtype, *device)});
  };
  const ops::DeltaRuleInputs in{heads(state.range(2)), heads(state.range(2)), heads(state.range(1)),
                                gate([](const dsl::Tile& x) { return log(sigmoid(x)); }, f32),
                                gate([](const dsl::Tile& x) { return sigmoid(x); }, bf16)};
  const ops::DeltaRuleInputs gradients = map_delta_inputs(in, Tensor::empty_like);
  const Tensor dout = heads(state.range(1));
  Tensor out;
  const auto work = [&] {
    out = ops::gated_delta_rule(in, layout, kNormalized);
    if (has_backward) ops::gated_delta_rule_backward(dout, in, layout, gradients, kNormalized);
  };
  time_on_gpu(state, *device, work);
  print_profile(work);

  // The first document again, in f32, which takes no tensor cores.
  const auto first = [&](const Tensor& tensor) { return ops::cast(tensor.slice(0, 0, length), f32); };
  const ops::DeltaRuleInputs exact = map_delta_inputs(in, first);
  const ops::PackedLayout alone({0, length}, *device);
  check_agreement(state, first(out), ops::gated_delta_rule(exact, alone, kNormalized));
  if (!has_backward) return;
  const ops::DeltaRuleInputs expected = map_delta_inputs(exact, Tensor::empty_like);
  ops::gated_delta_rule_backward(first(dout), exact, alone, expected, kNormalized);
  using In = ops::DeltaRuleInputs;
  for (const auto part : {&In::q, &In::k, &In::v, &In::log_decay, &In::beta})
    check_agreement(state, first(gradients.*part), expected.*part);
}

/// Qwen3.5's 16 key heads, and as many as its value heads, which is how transformers passes them.
void at_qwens_shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Args({4, 32, 32, 4096, 128})->Args({4, 32, 16, 4096, 128})->Apply(timed_once);
}

BENCHMARK_CAPTURE(time_delta_rule, forward, false)->Name("gpu_delta_rule/forward")->Apply(at_qwens_shapes);
BENCHMARK_CAPTURE(time_delta_rule, both, true)->Name("gpu_delta_rule/both")->Apply(at_qwens_shapes);

}  // namespace
}  // namespace weft::bench
