// Dense and grouped GEMMs, and the fused expert layer.
#include <cmath>
#include <string>
#include <vector>

#include "weft/bench/agreement.h"
#include "weft/bench/gpu_timing.h"
#include "weft/bench/moe_shapes.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/expert_pipeline.h"
#include "weft/ops/moe/route.h"

namespace weft::bench {
namespace {

/// Fails the benchmark unless `got` is a·b at a few places.
void check_gemm(benchmark::State& state, const Tensor& a, const Tensor& b, const Tensor& got) {
  for (const double place : {0.0, 0.37, 0.71, 0.9999}) {
    const auto row = static_cast<int64_t>(place * static_cast<double>(got.size(0)));
    const auto column = static_cast<int64_t>(place * static_cast<double>(got.size(1)));
    const std::vector<float> left = ops::contiguous(a.select(0, row)).to_floats();
    const std::vector<float> right = ops::contiguous(b.select(1, column)).to_floats();
    double expected = 0;
    for (size_t k = 0; k < left.size(); ++k) expected += double{left[k]} * right[k];
    const double error = got.select(0, row).select(0, column).to_floats()[0] - expected;
    // bf16 keeps 8 bits, and f32 sums drift a little with their length.
    if (!(std::abs(error) <= std::abs(expected) / 256 + 1e-5 * static_cast<double>(left.size())))
      state.SkipWithError("wrong result");
  }
}

void gemm(benchmark::State& state) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const Tensor a = random_tensor({state.range(0), state.range(2)}, bf16, *device);
  const Tensor b = random_tensor({state.range(1), state.range(2)}, bf16, *device).transposed();
  Tensor out;
  const double seconds = time_on_gpu(state, *device, [&] { out = ops::matmul(a, b); });
  report_flops(state, 2.0 * static_cast<double>(out.elements() * a.size(1)), seconds);
  check_gemm(state, a, b, out);
}

enum class Form : uint8_t { forward, dinput, dweight };

void grouped(benchmark::State& state, const MoeShape& shape, Form form) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const Tensor ids =
      ops::route(random_tensor({shape.tokens, shape.experts}, f32, *device), {shape.top_k}).ids;
  const ops::RowGroups routed = ops::plan_dispatch(ids, shape.experts).groups;
  const Tensor x = random_tensor({shape.rows(), shape.hidden}, bf16, *device);
  const Tensor w = random_tensor({shape.experts, 2 * shape.inner, shape.hidden}, bf16, *device);
  const Tensor dy = random_tensor({shape.rows(), 2 * shape.inner}, bf16, *device);
  Tensor out = Tensor::empty(w.shape(), bf16, *device);
  const double seconds = time_on_gpu(state, *device, [&] {
    // New groups each time, so that listing their tiles is timed too.
    const ops::RowGroups groups(routed.offsets(), routed.rows());
    if (form == Form::forward) out = ops::grouped_matmul(x, w.transposed(), groups);
    if (form == Form::dinput) out = ops::grouped_matmul(dy, w, groups);
    if (form == Form::dweight) ops::grouped_outer_product(dy, x, groups, {out});
  });
  report_flops(state, 4 * shape.weights_touched(), seconds);

  const std::vector<int64_t> offsets = routed.offsets().to_integers();
  for (const int64_t e : {int64_t{0}, shape.experts - 1}) {
    const auto rows = [&](const Tensor& tensor) { return tensor.slice(0, offsets[e], offsets[e + 1]); };
    if (form == Form::forward) check_gemm(state, rows(x), w.select(0, e).transposed(), rows(out));
    if (form == Form::dinput) check_gemm(state, rows(dy), w.select(0, e), rows(out));
    if (form == Form::dweight) check_gemm(state, rows(dy).transposed(), rows(x), out.select(0, e));
  }
}

/// The experts' output and all their gradients, with everything converted to `dtype`.
std::vector<Tensor> experts_in(DType dtype, const Tensor& x, const ops::ExpertWeights& weights,
                               const ops::Routing& routing, const Tensor& dout, bool fp8) {
  const auto converted = [&](const Tensor& tensor) { return ops::cast(tensor, dtype); };
  const ops::Experts own{{{converted(weights.gate_up)}}, {{converted(weights.down)}}, ops::Swiglu(), {}, fp8};
  const Tensor dgate_up = Tensor::empty(weights.gate_up.shape(), f32, x.device());
  const Tensor ddown = Tensor::empty(weights.down.shape(), f32, x.device());
  const ops::DispatchPlan plan = ops::plan_dispatch(routing.ids, weights.down.size(0));
  const auto [out, kept] = run_experts(own, converted(x), plan, routing.weights);
  const auto [dx, drouting] = run_experts_backward(own, converted(dout), converted(x), plan, routing.weights,
                                                   kept, {{{{dgate_up}}}, {{{ddown}}}});
  // One expert's are enough to read back.
  return {out, dx, drouting, dgate_up.select(0, 0), ddown.select(0, 0)};
}

/// The router and the experts, forward and backward, with f32 weight gradients.
void moe_layer(benchmark::State& state, const MoeShape& shape, bool fp8) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  // Another shape's larger blocks would count as kept.
  device->release_cached_memory();
  const auto weight = [&](const Shape& sizes) { return random_tensor(sizes, bf16, *device, 0.02F); };
  const auto gradient = [&](const Tensor& of) {
    return ops::Destination{Tensor::empty(of.shape(), f32, *device)};
  };
  const Tensor x = random_tensor({shape.tokens, shape.hidden}, bf16, *device);
  const Tensor dout = random_tensor(x.shape(), bf16, *device);
  const Tensor router = weight({shape.experts, shape.hidden});
  const ops::ExpertWeights weights{weight({shape.experts, 2 * shape.inner, shape.hidden}),
                                   weight({shape.experts, shape.hidden, shape.inner})};
  const ops::Experts experts{{{weights.gate_up}}, {{weights.down}}, ops::Swiglu(), {}, fp8};
  const ops::Destination drouter = gradient(router);
  const ops::Destination dgate_up = gradient(weights.gate_up);
  const ops::Destination ddown = gradient(weights.down);
  const ops::RouteOptions options{shape.top_k, true};

  const auto score = [&] {
    Tensor logits = ops::matmul(x, router.transposed());
    if (shape.skewed) {
      ops::fill(logits.slice(0, 0, shape.tokens / 2).select(1, 0), 10);
      ops::fill(logits.slice(1, shape.experts * 3 / 4, shape.experts), -100);
    }
    return logits;
  };

  size_t kept = 0;
  const auto layer = [&] {
    const size_t before = device->memory_use().allocated;
    const Tensor logits = score();
    const ops::Routing routing = ops::route_for_training(logits, options);
    const ops::DispatchPlan plan = ops::plan_dispatch(routing.ids, shape.experts);
    const ops::ExpertsResult result = run_experts(experts, x, plan, routing.weights);
    kept = device->memory_use().allocated - before - result.out.bytes();

    const auto [dx, dweights] = run_experts_backward(experts, dout, x, plan, routing.weights, result.saved,
                                                     {{{dgate_up}}, {{ddown}}});
    const Tensor dlogits = ops::selected_router_backward(dweights, logits, routing.ids, options.weighting());
    ops::matmul_into(dlogits.transposed(), x, drouter);
    ops::matmul_into(dlogits, router, {dx, true});
  };
  report_flops(state, 18 * shape.weights_touched(), time_on_gpu(state, *device, layer));
  state.counters["kept_MiB"] = static_cast<double>(kept) / (1 << 20);
  print_profile(layer);

  // f32 takes no tensor cores.
  const ops::Routing routing = ops::route_for_training(score(), options);
  const std::vector<Tensor> got = experts_in(bf16, x, weights, routing, dout, fp8);
  const std::vector<Tensor> expected = experts_in(f32, x, weights, routing, dout, /*fp8=*/false);
  for (size_t i = 0; i < got.size(); ++i) check_agreement(state, got[i], expected[i], fp8);
}

[[maybe_unused]] const bool kGemmsRegistered = [] {
  const std::vector<MoeShape> shapes = moe_shapes();
  std::vector<MoeShape> layers = shapes;
  layers.push_back({"granite-1b-skewed", 16384, 1024, 512, 32, 8, true});
  layers.push_back({"granite-1b-16411-tokens", 16411, 1024, 512, 32, 8});
  for (const MoeShape& shape : shapes) {
    for (const auto& [name, form] :
         {std::pair("forward", Form::forward), {"dinput", Form::dinput}, {"dweight", Form::dweight}}) {
      benchmark::RegisterBenchmark(("gpu_grouped/" + shape.name + "/" + name).c_str(), grouped, shape, form)
          ->Apply(timed_once);
    }
  }
  for (const MoeShape& shape : layers) {
    benchmark::RegisterBenchmark(("gpu_moe/" + shape.name).c_str(), moe_layer, shape, false)
        ->Apply(timed_once);
  }
  for (const MoeShape& shape : shapes)
    benchmark::RegisterBenchmark(("gpu_fp8_moe/" + shape.name).c_str(), moe_layer, shape, true)
        ->Apply(timed_once);
  return true;
}();

BENCHMARK(gemm)
    ->Name("gpu_gemm")
    ->Args({4096, 4096, 4096})
    ->Args({8192, 8192, 8192})
    ->Args({16384, 2048, 1024})
    ->Apply(timed_once);

}  // namespace
}  // namespace weft::bench
