// Quantized experts of Qwen3-30B-A3B's shape, beside bf16 experts that hold the decoded weights.
#include <string>

#include "weft/bench/agreement.h"
#include "weft/bench/gpu_timing.h"
#include "weft/ops/moe/expert_pipeline.h"
#include "weft/ops/moe/route.h"
#include "weft/ops/quant/codec.h"
#include "weft/ops/quant/packed_experts.h"

namespace weft::bench {
namespace {

constexpr int64_t kQwenHidden = 2048;
constexpr int64_t kQwenInner = 768;
constexpr int64_t kQwenExperts = 128;
constexpr int64_t kTopK = 8;

/// Times the experts after the router: forward, and with `backward` also the input's gradient.
void quantized(benchmark::State& state, ops::Scheme scheme, int64_t tokens, bool backward, bool fp8) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const auto pack = [&](const Shape& shape) -> ops::PackedProjection {
    const Tensor weights = random_tensor(shape, bf16, *device, 0.02F);
    return {ops::encode(weights, scheme, ops::default_block(scheme))};
  };
  const ops::PackedExperts packed{.gate = pack({kQwenExperts, 2 * kQwenInner, kQwenHidden}),
                                  .down = pack({kQwenExperts, kQwenHidden, kQwenInner})};
  const ops::ExpertWeights dense{ops::decode(packed.gate.weights, bf16),
                                 ops::decode(packed.down.weights, bf16)};
  const Tensor x = random_tensor({tokens, kQwenHidden}, bf16, *device);
  const Tensor dout = random_tensor(x.shape(), bf16, *device);
  const ops::Routing routing =
      ops::route_for_training(random_tensor({tokens, kQwenExperts}, f32, *device), {kTopK, true});
  const ops::DispatchPlan plan = ops::plan_dispatch(routing.ids, kQwenExperts);

  Tensor expected;
  const auto run_dense = [&] {
    const auto [out, kept] = ops::fused_experts(x, dense, plan, routing.weights);
    expected =
        backward ? ops::fused_experts_backward(dout, x, dense, plan, routing.weights, kept, {}, {}).x : out;
  };
  Tensor got;
  const auto run_packed = [&] {
    const ops::Experts experts{{{packed.gate}}, {{packed.down}}, ops::Swiglu(), {}, fp8};
    const auto [out, saved] = run_experts(experts, x, plan, routing.weights);
    got = backward ? run_experts_backward(experts, dout, x, plan, routing.weights, saved, {}).x : out;
  };
  const double dense_seconds = median_seconds(*device, run_dense);
  state.counters["bf16_ms"] = 1e3 * dense_seconds;
  state.counters["speed_vs_bf16"] = dense_seconds / time_on_gpu(state, *device, run_packed);
  state.counters["memory_vs_bf16"] =
      static_cast<double>(packed.gate.weights.bytes() + packed.down.weights.bytes()) /
      static_cast<double>(dense.gate_up.bytes() + dense.down.bytes());
  check_agreement(state, got, expected, fp8);
  print_profile(run_packed);
}

[[maybe_unused]] const bool kQuantizedRegistered = [] {
  for (const ops::Scheme scheme : ops::kSchemes) {
    const std::string name = "gpu_quantized/" + scheme_name(scheme);
    benchmark::RegisterBenchmark((name + "/16/forward").c_str(), quantized, scheme, 16, false, false)
        ->Apply(timed_once);
    benchmark::RegisterBenchmark((name + "/16384/forward_and_dinput").c_str(), quantized, scheme, 16384, true,
                                 false)
        ->Apply(timed_once);
  }
  benchmark::RegisterBenchmark("gpu_quantized/fp8/16384/on_fp8_tensor_cores", quantized, ops::Scheme::fp8,
                               16384, true, true)
      ->Apply(timed_once);
  return true;
}();

}  // namespace
}  // namespace weft::bench
