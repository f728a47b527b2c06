// Every operator, forward and backward.
#include <array>
#include <vector>

#include "weft/ops/attention/attention.h"
#include "weft/ops/attention/decode.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/dropout.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/fp8/gemm.h"
#include "weft/ops/loss/cross_entropy.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/balance.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/moe/expert_pipeline.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/moe/route.h"
#include "weft/ops/moe/swiglu.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/optimizer/adam.h"
#include "weft/ops/optimizer/gradient_norm.h"
#include "weft/ops/optimizer/muon.h"
#include "weft/ops/quant/codec.h"
#include "weft/ops/quant/packed_experts.h"
#include "weft/ops/rope/rope.h"
#include "weft/ops/sampling/sample.h"
#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

constexpr int64_t kTokens = 16384 - 3;
constexpr int64_t kHidden = 1024;
constexpr int64_t kIntermediate = 512;
constexpr int64_t kExperts = 32;
constexpr int64_t kTopK = 4;

ops::DispatchPlan random_plan(Device device) {
  return ops::plan_dispatch(random_integers({kTokens, kTopK}, kExperts, Seed{1}, device), kExperts);
}

TEST_P(Soak, ElementwiseOperators) {
  const Tensor x = values({kTokens, kHidden});
  const Tensor y = values({kHidden, kTokens}).transposed();
  const Tensor seed = Tensor::zeros({1}, i64, device());
  check_repeatable("elementwise", [&] {
    const Tensor normal = empty(x.shape());
    ops::fill_normal(normal, {.seed = 1});
    const Tensor total = empty({kHidden});
    ops::sum_leading(normal, {total});
    const auto [dgate, dup] = ops::swiglu_backward(x, x, x);
    return std::vector{ops::add(x, y),
                       ops::scale(x, 3),
                       ops::contiguous(y),
                       ops::dropout(x, 0.1F, seed),
                       normal,
                       total,
                       ops::swiglu(x, x),
                       dgate,
                       dup};
  });
}

TEST_P(Soak, NormsAndRope) {
  const Tensor x = values({kTokens, 2 * kHidden});
  const Tensor gain = values({2 * kHidden});
  const Tensor heads = x.reshape({kTokens, 16, 128});
  const Tensor head_gain = values({128});
  const ops::Rotation rotation{ops::rope_table(ops::rope_frequencies(128, 1e4), kTokens, device()),
                               ops::PackedLayout({0, kTokens}, device()).positions()};
  check_repeatable("norms", [&] {
    const auto [out, sum] = ops::rms_norm(x, gain, 1e-6F, x);
    const Tensor dgain = empty(gain.shape());
    const Tensor dx = ops::rms_norm_backward(out, sum, gain, 1e-6F, {dgain}, x);
    const std::array dheads{empty(heads.shape(), bf16), empty(heads.shape(), bf16)};
    const Tensor dhead_gain = empty({128});
    ops::rope_backward(heads, rotation, dheads[0]);
    ops::norm_rope_backward(heads, heads, head_gain, 1e-6F, rotation, dheads[1], {dhead_gain});
    return std::vector{out,
                       dx,
                       dgain,
                       ops::rope(heads, rotation),
                       ops::norm_rope(heads, head_gain, 1e-6F, rotation),
                       dheads[0],
                       dheads[1],
                       dhead_gain};
  });
}

TEST_P(Soak, EmbeddingAndCrossEntropy) {
  const Tensor table = values({8200, kHidden}, bf16, 0.1F);
  const Tensor ids = random_integers({kTokens}, table.size(0), Seed{1}, device());
  const Tensor one = scalar(1, device());
  check_repeatable("embedding and loss", [&] {
    const Tensor x = ops::embedding(table, ids);
    const Tensor dtable = empty(table.shape());
    const auto [loss, dx] = ops::head_cross_entropy_with_gradients(x, table, ids, one, {dtable});
    ops::embedding_backward(dx, ids, {dtable, /*accumulate=*/true});
    return std::vector{x, loss, dx, dtable, ops::head_cross_entropy(x, table, ids)};
  });
}

TEST_P(Soak, Gemms) {
  const ops::DispatchPlan plan = random_plan(device());
  for (const DType dtype : {bf16, f32}) {
    // A width of 1021 is not aligned, so its tiles pass through the producer's registers.
    for (const int64_t width : {kHidden, kHidden - 3}) {
      const Tensor x = values({kTokens, width}, dtype);
      const Tensor w = values({kExperts, width, dtype == f32 ? 64 : kIntermediate}, dtype);
      check_repeatable("GEMMs", [&] {
        const Tensor y = ops::matmul(x, w.select(0, 0));
        const Tensor rows = ops::grouped_matmul(x, w, plan.groups, plan.row_tokens);
        const Tensor dw = empty(w.shape());
        ops::grouped_outer_product(x, rows, plan.groups, {dw}, plan.row_tokens);
        return std::vector{y, ops::matmul(x.transposed(), y), rows,
                           ops::grouped_matmul(rows, w.transposed(), plan.groups), dw};
      });
    }
  }
}

TEST_P(Soak, Fp8Gemms) {
  const ops::DispatchPlan plan = random_plan(device());
  const Tensor x = values({kTokens, kHidden});
  const Tensor w = values({kExperts, kHidden, kHidden});
  check_repeatable("FP8 GEMMs", [&] {
    const ops::Fp8Rows tokens = ops::quantize_fp8_rows(x);
    const ops::Fp8Weights weights = ops::quantize_fp8_weights(w);
    const Tensor rows = ops::fp8_grouped_matmul(tokens, weights, plan.groups, bf16, plan.row_tokens);
    return std::vector{
        ops::fp8_grouped_matmul(ops::quantize_fp8_rows(rows), weights, plan.groups, bf16),
        ops::fp8_matmul(tokens, ops::quantize_fp8_weights(w.slice(0, 0, 1).transposed()), bf16)};
  });
}

TEST_P(Soak, Attention) {
  const ops::PackedLayout layout({0, 4000, 4001, 6100, 8192}, device());
  for (const Shape& sizes :
       {Shape{32, 32}, {64, 64}, {128, 128}, {192, 128}, {192, 192}, {256, 256}, {512, 512}}) {
    const auto heads = [&](int64_t count, size_t size) { return values({8192, count, sizes[size]}); };
    const ops::Qkv in{heads(8, 0), heads(2, 0), heads(2, 1)};
    const ops::Qkv gradients{heads(8, 0), heads(2, 0), heads(2, 1)};
    const Tensor dout = heads(8, 1);
    check_repeatable("attention " + to_string(sizes), [&] {
      const ops::AttentionOptions options{.window = sizes[0] == 64 ? 500 : 0};
      const ops::AttentionResult result = ops::attention(in, layout, options);
      ops::attention_backward(dout, in, result, layout, gradients, options);
      const Tensor last = ops::attention_of_last({in.q.slice(0, 8191, 8192), in.k, in.v}, options);
      return std::vector{result.out, result.log_sum, gradients.q, gradients.k, gradients.v, last};
    });
  }
}

TEST_P(Soak, Generation) {
  constexpr int64_t kTexts = 64;
  const ops::KvCache cache{values({kTexts, 2048, 4, 128}), values({kTexts, 2048, 4, 128})};
  const ops::CachePlaces places{ops::PackedLayout({0, kTexts}, device()).positions(),
                                random_integers({kTexts}, 2048, Seed{1}, device()), 2048};
  const Tensor q = values({kTexts, 32, 128});
  const Tensor added = values({kTexts, 4, 128});
  const Tensor logits = values({4 * kTexts, 49152});
  const Tensor uniforms = scalar(0.7F, device()).broadcast({4 * kTexts});
  check_repeatable("generation", [&] {
    ops::append_to_cache(added, added, places, cache);
    return std::vector{ops::decode_attention(q, cache, places), ops::sample(logits, uniforms, {0, 1}),
                       ops::sample(logits, uniforms, {1, 1}), ops::sample(logits, uniforms, {1, 0.9})};
  });
}

TEST_P(Soak, Routing) {
  const Tensor logits = values({8 * kTokens, 128}, f32);
  const Tensor x = values({8 * kTokens, 128});
  const Tensor bias = values({128}, f32, 0.1F);
  const Tensor boundaries = integers({0, 1000, 8 * kTokens}, device());
  const Tensor one = scalar(1, device());
  check_repeatable("routing", [&] {
    const ops::Routing routing = ops::route_for_training(logits, {.top_k = 8});
    const ops::Routing grouped = ops::route_sigmoid_grouped(
        logits, bias, {.top_k = 8, .score = ops::RouterScore::sigmoid, .groups = {8, 4}});
    const ops::Balance balance = ops::balance_loss(logits, routing.ids, boundaries);
    const Tensor loads = Tensor::zeros({128}, i64, device());
    ops::add_expert_loads(routing.ids, boundaries, loads);
    const Tensor dlogits = ops::selected_router_backward(routing.weights, logits, routing.ids, {},
                                                         {boundaries, balance.slopes, one, one});
    const ops::DispatchPlan plan = ops::plan_dispatch(routing.ids, 128);
    const Tensor rows = ops::dispatch(x, plan);
    const auto [drows, dweights] = ops::combine_backward(x, rows, plan, routing.weights);
    return std::vector{routing.weights,
                       grouped.ids,
                       balance.loss_sum,
                       ops::router_z_loss(logits, boundaries),
                       loads,
                       dlogits,
                       plan.token_rows,
                       ops::combine(rows, plan, routing.weights),
                       ops::dispatch_backward(drows, plan),
                       dweights};
  });
}

TEST_P(Soak, FloatExperts) {
  const ops::ExpertWeights weights{values({kExperts, 2 * kIntermediate, kHidden}, bf16, 0.03F),
                                   values({kExperts, kHidden, kIntermediate}, bf16, 0.03F)};
  const Tensor x = values({kTokens, kHidden});
  const Tensor routing = values({kTokens, kTopK}, f32);
  const ops::DispatchPlan plan = random_plan(device());
  check_repeatable("fused_experts", [&] {
    const Tensor dgate_up = empty(weights.gate_up.shape());
    const Tensor ddown = empty(weights.down.shape());
    const auto [out, kept] = ops::fused_experts(x, weights, plan, routing);
    const auto [dx, drouting] =
        ops::fused_experts_backward(x, x, weights, plan, routing, kept, {dgate_up}, {ddown});
    return std::vector{out, dx, drouting, dgate_up, ddown};
  });
}

TEST_P(Soak, Fp8Experts) {
  const Tensor gate_up = values({kExperts, 2 * kIntermediate, kHidden}, bf16, 0.03F);
  const Tensor down = values({kExperts, kHidden, kIntermediate}, bf16, 0.03F);
  const ops::Experts experts{.gate_up = {{gate_up}}, .down = {{down}}, .fp8 = true};
  const Tensor x = values({kTokens, kHidden});
  const Tensor routing = values({kTokens, kTopK}, f32);
  const ops::DispatchPlan plan = random_plan(device());
  check_repeatable("FP8 experts", [&] {
    const auto [out, saved] = run_experts(experts, x, plan, routing);
    const auto [dx, drouting] = run_experts_backward(experts, x, x, plan, routing, saved, {});
    return std::vector{out, dx, drouting};
  });
}

TEST_P(Soak, QuantizedExperts) {
  const Tensor gate_up = values({kExperts, 2 * kIntermediate, kHidden}, bf16, 0.03F);
  const Tensor down = values({kExperts, kHidden, kIntermediate}, bf16, 0.03F);
  const Tensor x = values({kTokens, kHidden});
  const Tensor routing = values({kTokens, kTopK}, f32);
  const ops::DispatchPlan plan = random_plan(device());
  for (const ops::Scheme scheme : ops::kSchemes) {
    const auto encode = [&](const Tensor& w) { return ops::encode(w, scheme, ops::default_block(scheme)); };
    check_repeatable(scheme_name(scheme), [&] {
      const ops::PackedExperts experts{.gate = {encode(gate_up)}, .down = {encode(down)}};
      const auto [out, cache] = ops::packed_experts(x, experts, plan, routing);
      const auto [dx, drouting] = ops::packed_experts_backward(x, experts, cache);
      const Tensor rows = ops::packed_matmul(x, experts.gate.weights, plan.groups, plan.row_tokens);
      return std::vector{ops::decode(experts.down.weights, bf16), out, dx, drouting,
                         ops::packed_matmul_backward(rows, experts.gate.weights, plan.groups)};
    });
  }
}

TEST_P(Soak, Optimizers) {
  const Tensor gradient = values({kExperts, kIntermediate, kHidden}, f32);
  check_repeatable("optimizers", [&] {
    const auto zeros = [&] { return Tensor::zeros(gradient.shape(), f32, device()); };
    const ops::Weights weights{zeros(), empty(gradient.shape(), bf16)};
    const ops::AdamMoments moments{zeros(), zeros()};
    std::vector<ops::AdamUpdate> updates;
    for (int64_t expert = 0; expert < kExperts; ++expert) {
      const auto own = [&](const Tensor& all) { return all.select(0, expert); };
      updates.push_back({{own(weights.values), own(weights.rounded)},
                         {own(gradient)},
                         {own(moments.first), own(moments.second)},
                         1e-3});
    }
    ops::adam_update(updates, {});
    const Tensor direction = empty(gradient.shape(), bf16);
    ops::advance_momentum({gradient}, moments.first, {}, direction);
    return std::vector{weights.values, weights.rounded, moments.second,
                       ops::orthogonalize(direction, bf16).multiplied(),
                       ops::sum_of_squares(std::array{gradient, moments.first})};
  });
}

}  // namespace
}  // namespace weft::test
