// The parts of the expert pipeline that the released operators do not reach: other activations, and adapters.
#include "weft/ops/moe/expert_pipeline.h"

#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/lora.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/activations.h"
#include "weft/ops/moe/choices.h"
#include "weft/ops/quant/codec.h"
#include "weft/tests/ops/common.h"

namespace weft::test {
namespace {

using dsl::Tile;
using ops::Scheme;
using testing::HasSubstr;

constexpr int64_t kFewExperts = 3;

/// A matrix for each expert, or with `experts` 0 a dense one. Its products keep their size.
Tensor random_matrices(int64_t experts, int64_t rows, int64_t columns, uint32_t seed, Device device,
                       DType dtype) {
  return randn(experts > 0 ? Shape{experts, rows, columns} : Shape{rows, columns}, Seed{seed}, device, dtype,
               1 / std::sqrt(static_cast<float>(columns)));
}

/// Adapters with these numbers of outputs, side by side. A negative number leaves a gap.
std::vector<ops::Lora> random_adapters(int64_t experts, const Shape& outputs, int64_t inputs, int64_t rank,
                                       Device device, DType dtype) {
  std::vector<ops::Lora> adapters;
  int64_t first = 0;
  for (const int64_t count : outputs) {
    const auto seed = static_cast<uint32_t>(100 + 2 * first + inputs);
    if (count > 0) {
      adapters.push_back({random_matrices(experts, rank, inputs, seed, device, dtype),
                          random_matrices(experts, count, rank, seed + 1, device, dtype), first, 0.75F});
    }
    first += std::abs(count);
  }
  return adapters;
}

/// Calls `visit(place in W, in A, in B)` for each product of an element of A and one of B in the merged
/// weights.
void for_each_product(const ops::Lora& adapter, const Shape& weights,
                      const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const int64_t rank = adapter.a.size(-2);
  const int64_t inputs = weights.back();
  const int64_t outputs = adapter.b.size(-2);
  for (int64_t b = 0; b < adapter.b.elements(); ++b) {
    const int64_t expert = b / rank / outputs;
    const int64_t row = expert * weights[weights.size() - 2] + adapter.first_output + b / rank % outputs;
    for (int64_t k = 0; k < inputs; ++k) visit(row * inputs + k, (expert * rank + b % rank) * inputs + k, b);
  }
}

/// W + Σ scale·B·A, in f32 on the CPU.
Tensor merged(Array weights, const std::vector<ops::Lora>& adapters) {
  for (const ops::Lora& adapter : adapters) {
    const Array a = adapter.a;
    const Array b = adapter.b;
    for_each_product(adapter, weights.shape, [&](int64_t w, int64_t in_a, int64_t in_b) {
      weights.values[w] += adapter.scale * b.values[in_b] * a.values[in_a];
    });
  }
  return weights.to(Device::cpu());
}

/// Compares an adapter's gradients with those that follow from the merged weights' by the chain rule.
void expect_adapter_gradients(const ops::Lora& adapter, const Tensor& da, const Tensor& db,
                              const Array& dmerged, double error) {
  const Array a = adapter.a;
  const Array b = adapter.b;
  Array expected_a = 0 * a;
  Array expected_b = 0 * b;
  for_each_product(adapter, dmerged.shape, [&](int64_t w, int64_t in_a, int64_t in_b) {
    expected_a.values[in_a] += adapter.scale * dmerged.values[w] * b.values[in_b];
    expected_b.values[in_b] += adapter.scale * dmerged.values[w] * a.values[in_a];
  });
  EXPECT_THAT(da, IsClose(expected_a, error));
  EXPECT_THAT(db, IsClose(expected_b, error));
}

Tensor gradient_for(const Tensor& weights) { return Tensor::empty(weights.shape(), f32, weights.device()); }
Tensor in_f32_on_cpu(const Tensor& tensor) { return Array(tensor).to(Device::cpu()); }

/// The inputs of a layer in which each token has two experts.
struct Tokens {
  Tokens(int64_t tokens, int64_t hidden, int64_t experts, Device device, DType dtype)
      : x(randn({tokens, hidden}, Seed{1}, device, dtype)),
        dout(randn({tokens, hidden}, Seed{2}, device, dtype)),
        routing(randn({tokens, 2}, Seed{3}, device)),
        // The last expert stays empty.
        ids(random_integers({tokens, 2}, experts - 1, Seed{4}, device)),
        plan(ops::plan_dispatch(ids, experts)) {}

  /// The result, and then the gradients of x, the routing weights, and each adapter's A and B.
  [[nodiscard]] std::vector<Tensor> through(const ops::Experts& experts,
                                            ops::ExpertsDestinations to = {}) const {
    ops::Check check("experts");
    check_experts(check, experts, x, plan, routing);
    const auto [out, saved] = run_experts(experts, x, plan, routing);
    std::vector<Tensor> of_adapters;
    for (const auto& [projection, places] :
         {std::pair(&experts.gate_up, &to.gate_up), std::pair(&experts.down, &to.down)}) {
      for (const ops::Lora& adapter : projection->adapters) {
        places->adapters.push_back({{gradient_for(adapter.a)}, {gradient_for(adapter.b)}});
        of_adapters.insert(of_adapters.end(),
                           {places->adapters.back().a.tensor, places->adapters.back().b.tensor});
      }
    }
    const auto [dx, drouting] = run_experts_backward(experts, dout, x, plan, routing, saved, to);
    of_adapters.insert(of_adapters.begin(), {out, dx, drouting});
    return of_adapters;
  }

  Tensor x, dout, routing, ids;
  ops::DispatchPlan plan;
};

struct AdaptedCase {
  DType dtype = bf16;
  int64_t tokens = 70;
  int64_t hidden = 128;
  int64_t inner = 192;
  int64_t rank = 16;
  std::optional<Scheme> scheme;
  bool adapts_gate = true;
};

/// The layer, and its weights as floats.
struct AdaptedLayer {
  AdaptedLayer(const AdaptedCase& c, Device device) {
    const auto add = [&](ops::ExpertProjection& to, const Tensor& values) {
      if (!c.scheme) {
        to.weights.emplace_back(values.to(device));
        return;
      }
      ops::PackedWeights packed =
          c.scheme == Scheme::nf4 ? ops::encode_nf4(values) : ops::encode_awq(values, 64);
      ops::copy(ops::decode(packed, c.dtype), values);
      for (Tensor* part : {&packed.codes, &packed.scales, &packed.zeros}) {
        if (part->defined()) *part = part->to(device);
      }
      to.weights.emplace_back(ops::PackedProjection{packed, {.tile_rows = 50}});
    };
    gate_up = random_matrices(kFewExperts, 2 * c.inner, c.hidden, 5, Device::cpu(), c.dtype);
    down = random_matrices(kFewExperts, c.hidden, c.inner, 6, Device::cpu(), c.dtype);
    const int64_t rows = c.scheme == Scheme::awq ? c.inner : 2 * c.inner;
    for (int64_t row = 0; row < 2 * c.inner; row += rows)
      add(experts.gate_up, gate_up.slice(1, row, row + rows));
    add(experts.down, down);
    experts.gate_up.adapters = random_adapters(kFewExperts, {c.adapts_gate ? c.inner : -c.inner, c.inner},
                                               c.hidden, c.rank, device, c.dtype);
    experts.down.adapters = random_adapters(kFewExperts, {c.hidden}, c.inner, c.rank, device, c.dtype);
  }

  Tensor gate_up, down;
  ops::Experts experts;
};

/// Against the layer without adapters, in f32 on the CPU, with the updates merged into its weights.
void expect_adapted_layer(const AdaptedCase& c, Device device) {
  SCOPED_TRACE(describe(c.dtype, {c.tokens, c.hidden, c.inner, c.rank}) +
               (c.scheme ? scheme_name(*c.scheme) : ""));
  const auto [gate_up, down, experts] = AdaptedLayer(c, device);
  const Tokens tokens(c.tokens, c.hidden, kFewExperts, device, c.dtype);
  const std::vector<Tensor> got = tokens.through(experts);

  const ops::ExpertWeights weights{merged(gate_up, experts.gate_up.adapters),
                                   merged(down, experts.down.adapters)};
  const Tensor x = in_f32_on_cpu(tokens.x);
  const Tensor routing = in_f32_on_cpu(tokens.routing);
  const ops::DispatchPlan plan = ops::plan_dispatch(tokens.ids.to(Device::cpu()), kFewExperts);
  const auto [out, kept] = ops::fused_experts(x, weights, plan, routing);
  const Tensor dgate_up = gradient_for(weights.gate_up);
  const Tensor ddown = gradient_for(weights.down);
  const auto [dx, drouting] = ops::fused_experts_backward(in_f32_on_cpu(tokens.dout), x, weights, plan,
                                                          routing, kept, {dgate_up}, {ddown});

  // Rounded on the way: the five of packed experts, and a thin matrix in each projection.
  const double error = tolerance(c.dtype, c.hidden + c.inner + c.tokens, /*roundings=*/7);
  EXPECT_THAT(got[0], IsClose(out, error));
  EXPECT_THAT(got[1], IsClose(dx, error));
  EXPECT_THAT(got[2], IsClose(drouting, error));
  size_t next = 3;
  for (const auto& [projection, dmerged] :
       {std::pair(&experts.gate_up, dgate_up), std::pair(&experts.down, ddown)}) {
    for (const ops::Lora& adapter : projection->adapters) {
      expect_adapter_gradients(adapter, got[next], got[next + 1], dmerged, error);
      next += 2;
    }
  }
}

TEST_P(EveryBackend, AdaptedFloatExpertsMatchMergedWeights) {
  expect_adapted_layer({}, device());
  if (!is_gpu(GetParam())) return;
  for (const int64_t rank : {4, 8, 40, 128})
    expect_adapted_layer({.tokens = 900, .hidden = 264, .inner = 136, .rank = rank}, device());
  expect_adapted_layer({.dtype = f16, .hidden = 37, .inner = 21, .rank = 3}, device());
  expect_adapted_layer({.dtype = f32, .adapts_gate = false}, device());
}

TEST_P(EveryBackend, AdaptedPackedExpertsMatchMergedWeights) {
  if (GetParam() == Backend::sm_80 || GetParam() == Backend::interpreter)
    GTEST_SKIP() << "left to the other back ends, for time";
  const int64_t many = device().is_cuda() ? 700 : 70;
  expect_adapted_layer({.tokens = many, .scheme = Scheme::nf4}, device());
  expect_adapted_layer({.tokens = 9, .scheme = Scheme::awq}, device());
  if (!is_gpu(GetParam())) return;
  for (const Scheme scheme : {Scheme::nf4, Scheme::awq}) {
    for (const int64_t tokens : {9, 50, 300, 700})
      expect_adapted_layer({.tokens = tokens, .scheme = scheme}, device());
  }
}

/// ‖got − expected‖ / ‖expected‖
double relative_distance(const Array& got, const Array& expected) {
  const auto squares = [](const Array& x) {
    return std::inner_product(x.values.begin(), x.values.end(), x.values.begin(), 0.0);
  };
  return std::sqrt(squares(got + -1 * expected) / squares(expected));
}

/// Rounding to e4m3 changes a normal value by 2.7% on average. A result has passed through up to eight such
/// roundings, whose errors add as a random walk. A distance far below one rounding means that FP8 was not
/// used.
testing::Matcher<double> is_fp8_rounding() {
  return testing::AllOf(testing::Gt(0.01), testing::Lt(0.027 * std::sqrt(8)));
}

TEST_P(EveryBackend, Fp8ExpertsDifferFromFloatsByTheirRounding) {
  const auto expect = [&](const AdaptedCase& c, bool adapted) {
    SCOPED_TRACE(describe(c.dtype, {c.tokens, c.hidden, c.inner}));
    const auto results = [&](Device on, bool fp8) {
      AdaptedLayer layer(c, on);
      layer.experts.fp8 = fp8;
      if (!adapted) layer.experts.gate_up.adapters = layer.experts.down.adapters = {};
      const Tensor dgate_up = Tensor::empty(layer.gate_up.shape(), f32, on);
      const Tensor ddown = Tensor::empty(layer.down.shape(), f32, on);
      std::vector<Tensor> all = Tokens(c.tokens, c.hidden, kFewExperts, on, c.dtype)
                                    .through(layer.experts, {{{{dgate_up}}}, {{{ddown}}}});
      all.insert(all.end(), {dgate_up, ddown});
      return all;
    };
    const std::vector<Tensor> got = results(device(), true);
    const std::vector<Tensor> expected = results(Device::cpu(), false);
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_THAT(relative_distance(got[i], expected[i]), is_fp8_rounding()) << "result " << i;
  };
  expect({.tokens = is_gpu(GetParam()) ? 1500 : 70, .hidden = 272, .inner = 320}, false);
  if (device().is_cuda() && !is_gpu(GetParam())) return;
  expect({.hidden = 256, .inner = 256}, true);
  expect({.dtype = f32, .hidden = 131, .inner = 37}, false);
}

// Float weights are quantized into the same codes at each pass, so the two differ in no bit.
TEST_P(EveryBackend, PackedFp8ExpertsTakeTheFp8TensorCoresAsTheyAre) {
  AdaptedLayer layer({.tokens = 200, .hidden = 272, .inner = 256}, device());
  ops::Experts& experts = layer.experts;
  experts.fp8 = true;
  experts.down.adapters.clear();
  const Tokens tokens(200, 272, kFewExperts, device(), bf16);
  const std::vector<Tensor> expected = tokens.through(experts);
  for (ops::ExpertMatrix* matrix : {experts.gate_up.weights.data(), experts.down.weights.data()}) {
    const auto [codes, scales] = ops::quantize_fp8_weights(std::get<Tensor>(*matrix));
    *matrix =
        ops::PackedProjection{{Scheme::fp8, codes.shape(), ops::kFp8Block, ops::contiguous(codes), scales}};
  }
  const std::vector<Tensor> got = tokens.through(experts);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_THAT(got[i], IsExactly(expected[i])) << "result " << i;
}

TEST(AdaptedExperts, TakeAnyRankAndWidthAndNoTokens) {
  const Device device = Device::interpreter();
  AdaptedCase c{.dtype = f32, .tokens = 9, .hidden = 37, .inner = 21, .rank = 3, .adapts_gate = false};
  for (const int64_t rank : {3, 70}) {
    c.rank = rank;
    expect_adapted_layer(c, device);
  }
  c.tokens = 0;
  expect_adapted_layer(c, device);
  expect_adapted_layer({.dtype = f32, .tokens = 5, .hidden = 64, .inner = 64, .scheme = Scheme::awq}, device);
}

/// Moves each of `inputs` in a random direction, and compares the slope of Σ out·dout with its gradient's.
void expect_slopes(const Tokens& tokens, const ops::Experts& experts, const std::vector<Tensor>& inputs,
                   const std::vector<Tensor>& gradients) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array at = inputs[i];
    const Array direction = randn(at.shape, Seed{7}, Device::cpu());
    const auto loss = [&](double step) {
      inputs[i].upload((at + step * direction).to(Device::cpu()).to_bytes());
      return inner(run_experts(experts, tokens.x, tokens.plan, tokens.routing).out, tokens.dout);
    };
    constexpr double kStep = 1e-3;
    const double slope = (loss(kStep) - loss(-kStep)) / (2 * kStep);
    loss(0);
    EXPECT_NEAR(inner(gradients[i], direction), slope, 2e-3 * std::sqrt(inner(gradients[i], gradients[i])))
        << i;
  }
}

TEST(AdaptedExperts, WithDropoutHaveTheGradientsOfTheirMasks) {
  const Device device = Device::interpreter();
  ops::Experts experts = AdaptedLayer({.dtype = f32, .hidden = 16, .inner = 8, .rank = 2}, device).experts;
  const Tokens tokens(6, 16, kFewExperts, device, f32);
  const Tensor plain = tokens.through(experts)[0];
  std::vector<Tensor> inputs{tokens.x, tokens.routing};
  for (ops::ExpertProjection* projection : {&experts.gate_up, &experts.down}) {
    for (ops::Lora& adapter : projection->adapters) {
      adapter.dropout = 0.5;
      adapter.seed = Tensor::from_integers({std::ssize(inputs)}, {1}, i64, device);
      inputs.insert(inputs.end(), {adapter.a, adapter.b});
    }
  }
  const std::vector<Tensor> got = tokens.through(experts);
  EXPECT_THAT(got[0], testing::Not(IsClose(plain, 0.1)));
  expect_slopes(tokens, experts, inputs, {got.begin() + 1, got.end()});
}

/// `host` is the activation of a gate and an up value, where without a gate both are the same.
void expect_activation(const ops::Activation& activation, double (*host)(double, double), Device device) {
  constexpr int64_t kHidden = 16;
  constexpr int64_t kInner = 12;
  const Tokens tokens(6, kHidden, kFewExperts, device, f32);
  const Tensor gate_up = random_matrices(kFewExperts, activation.inputs() * kInner, kHidden, 5, device, f32);
  const Tensor down = random_matrices(kFewExperts, kHidden, kInner, 6, device, f32);
  const Tensor dgate_up = gradient_for(gate_up);
  const Tensor ddown = gradient_for(down);
  const ops::Experts experts{{{gate_up}}, {{down}}, activation};
  const std::vector<Tensor> got = tokens.through(experts, {{{{dgate_up}}}, {{{ddown}}}});

  const std::array<Array, 5> arrays{tokens.x, tokens.ids, tokens.routing, gate_up, down};
  const auto& [x, ids, routing, first, second] = arrays;
  Array out = 0 * x;
  for (int64_t row = 0; row < tokens.ids.elements(); ++row) {
    const int64_t t = row / 2;
    const int64_t e = std::lround(ids.values[row]);
    for (int64_t i = 0; i < kInner; ++i) {
      double gate = 0;
      double up = 0;
      for (int64_t h = 0; h < kHidden; ++h) {
        gate += first(e, i, h) * x(t, h);
        up += first(e, first.size(1) - kInner + i, h) * x(t, h);
      }
      for (int64_t h = 0; h < kHidden; ++h)
        out(t, h) += routing.values[row] * second(e, h, i) * host(gate, up);
    }
  }
  EXPECT_THAT(got[0], IsClose(out, tolerance(f32, kHidden + kInner, /*roundings=*/4)));
  expect_slopes(tokens, experts, {tokens.x, tokens.routing, gate_up, down},
                {got[1], got[2], dgate_up, ddown});
}

TEST_P(EveryBackend, ExpertsTakeAnyActivationWithOrWithoutAGate) {
  if (GetParam() == Backend::sm_80) GTEST_SKIP() << "left to the other back ends, for time";
  // Not zero at zero, as the tiles' padding is.
  expect_activation([](const Tile& gate, const Tile& up) { return dsl::sigmoid(gate) * (up + 1); },
                    [](double gate, double up) { return (up + 1) / (1 + std::exp(-gate)); }, device());
  expect_activation([](const Tile& up) { return dsl::maximum(up, 0) * up; },
                    [](double /*gate*/, double up) { return std::max(up, 0.0) * up; }, device());
}

// A bias is one more column of the weights, for an input that is always 1.
TEST_P(EveryBackend, ABiasOfGateAndUpActsAsAColumnOfTheirWeights) {
  constexpr int64_t kHidden = 32;
  const Tensor gate_up = random_matrices(kFewExperts, 32, kHidden + 1, 5, device(), bf16);
  const Tensor down = random_matrices(kFewExperts, kHidden + 1, 16, 6, device(), bf16);
  const ops::Activation activation = ops::ShiftedSwiglu{.limit = 100, .alpha = 1.702F};
  const Tokens wide(70, kHidden + 1, kFewExperts, Device::cpu(), f32);
  const Tokens narrow(70, kHidden, kFewExperts, device(), bf16);
  ops::fill(wide.x, 1);
  ops::fill(wide.dout, 0);
  ops::copy(in_f32_on_cpu(narrow.x), wide.x.slice(1, 0, kHidden));
  ops::copy(in_f32_on_cpu(narrow.dout), wide.dout.slice(1, 0, kHidden));
  const Tensor dgate_up = Tensor::empty(gate_up.shape(), f32, Device::cpu());
  const std::vector<Tensor> expected = wide.through(
      {.gate_up = {{in_f32_on_cpu(gate_up)}}, .down = {{in_f32_on_cpu(down)}}, .activation = activation},
      {.gate_up = {{{dgate_up}}}});

  const auto packed = [&](const Tensor& view) { return Array(view).to(device(), bf16); };
  const Tensor dbias = Tensor::empty({kFewExperts, 32}, f32, device());
  const std::vector<Tensor> got = narrow.through({.gate_up = {{packed(gate_up.slice(2, 0, kHidden))}},
                                                  .down = {{packed(down.slice(1, 0, kHidden))}},
                                                  .activation = activation,
                                                  .gate_up_bias = packed(gate_up.select(2, kHidden))},
                                                 {.gate_up_bias = {dbias}});
  const double error = tolerance(bf16, kHidden, /*roundings=*/5);
  for (const size_t i : {0, 1}) EXPECT_THAT(got[i], IsClose(expected[i].slice(1, 0, kHidden), error));
  EXPECT_THAT(dbias, IsClose(dgate_up.select(2, kHidden), error));
}

TEST_P(EveryBackend, ChoicesAreSpreadOverTheExpertsAndPickedAgain) {
  const Tensor ids = integers({4, 0, 1, 2}, device()).reshape({2, 2});
  const Tensor values = Array({2, 2}, {0.5, 2, 3, -1}).to(device());
  const Tensor spread = Tensor::empty({2, 5}, bf16, device());
  ops::spread_choices(values, ids, spread);
  EXPECT_THAT(spread, IsExactly({{2, 5}, {2, 0, 0, 0, 0.5, 0, 3, -1, 0, 0}}));
  EXPECT_THAT(ops::pick_choices(spread, ids), IsExactly(values));
}

TEST(Activation, IsEqualOnlyToTheSameFunctionWithTheSameMembers) {
  const auto square = [](const Tile& x) { return x * x; };
  const auto twice = [](const Tile& x) { return x + x; };
  EXPECT_TRUE(ops::Activation(square) == ops::Activation(square));
  EXPECT_FALSE(ops::Activation(square) == ops::Activation(twice));
  EXPECT_FALSE(ops::Activation(+square) == ops::Activation(+twice));
  EXPECT_TRUE(ops::Activation(ops::Swiglu{7}) == ops::Activation(ops::Swiglu{7}));
  EXPECT_FALSE(ops::Activation(ops::Swiglu{7}) == ops::Activation(ops::Swiglu()));
}

TEST(AdaptedExperts, ErrorsNameTheCause) {
  const Device device = Device::interpreter();
  const Tokens tokens(2, 8, 3, device, f32);
  ops::Experts experts{{{blank({3, 12, 8})}, {{blank({3, 2, 8}), blank({3, 4, 2})}}}, {{blank({3, 8, 6})}}};
  const auto run = [&] { static_cast<void>(tokens.through(experts)); };
  EXPECT_THAT(message_of<ShapeError>(run), HasSubstr("needs to cover all of the gate, of up, or of both"));
  experts.gate_up.adapters[0].b = blank({3, 6, 5});
  EXPECT_THAT(message_of<ShapeError>(run),
              HasSubstr("an adapter's b has shape [3, 6, 5], needs [3, any, 2]"));
  experts.activation = [](const Tile& up) { return up; };
  EXPECT_THAT(message_of<ShapeError>(run), HasSubstr("gate_up has shape [3, 12, 8], needs [3, 6, 8]"));
}

/// A projection whose adapters have these outputs, twice, so that the second pass adds to the gradients.
void expect_adapted_projection(int64_t rows, int64_t inputs, const Shape& parts, int64_t rank, DType dtype,
                               Device device) {
  SCOPED_TRACE(describe(dtype, {rows, inputs, rank}));
  int64_t outputs = 0;
  for (const int64_t count : parts) outputs += std::abs(count);
  const Tensor weight = random_matrices(0, outputs, inputs, 1, device, dtype);
  const nn::Variable x = nn::Variable::tracked(randn({rows, inputs}, Seed{2}, device, dtype));
  const Tensor dy = randn({rows, outputs}, Seed{3}, device, dtype);
  nn::Loras adapters;
  std::vector<nn::Gradient> gradients;
  for (const ops::Lora& adapter : random_adapters(0, parts, inputs, rank, device, dtype)) {
    gradients.insert(gradients.end(), {nn::Gradient(adapter.a, f32), nn::Gradient(adapter.b, f32)});
    adapters.add(adapter, gradients[gradients.size() - 2], gradients.back());
  }

  const Tensor whole = merged(weight, adapters.values());
  const double error = tolerance(dtype, rows + inputs + outputs, /*roundings=*/3);
  for (int pass = 0; pass < 2; ++pass) {
    nn::Tape tape;
    const nn::Variable y = nn::adapted_linear(x, nn::Variable(weight), adapters);
    EXPECT_THAT(y.value(), IsClose(ops::matmul(in_f32_on_cpu(x.value()), whole.transposed()), error));
    y.gradient().add_shared(dy);
    tape.backward();
  }
  EXPECT_THAT(x.gradient().value(), IsClose(2 * Array(ops::matmul(in_f32_on_cpu(dy), whole)), error));
  const Array dmerged = 2 * Array(ops::matmul(in_f32_on_cpu(dy).transposed(), in_f32_on_cpu(x.value())));
  for (size_t i = 0; i < adapters.values().size(); ++i)
    expect_adapter_gradients(adapters.values()[i], gradients[2 * i].value(), gradients[2 * i + 1].value(),
                             dmerged, error);
}

TEST_P(EveryBackend, Fp8ProjectionsDifferFromFloatsByTheirRounding) {
  if (device().is_cuda() && !is_gpu(GetParam())) GTEST_SKIP() << "the experts' test compiles the same kernel";
  const Tensor dy = randn({300, 264}, Seed{3}, device(), bf16);
  const auto results = [&](bool fp8) {
    const nn::PassScope precision(fp8 ? nn::Gemms::fp8 : nn::Gemms::floats);
    const nn::Variable x = nn::Variable::tracked(randn({300, 200}, Seed{2}, device(), bf16));
    const nn::Variable weight = nn::Variable::tracked(random_matrices(0, 264, 200, 1, device(), bf16));
    nn::Tape tape;
    // The second use adds to the gradients.
    const std::array y{nn::adapted_linear(x, weight, {}), nn::adapted_linear(x, weight, {})};
    for (const nn::Variable& each : y) each.gradient().add_shared(dy);
    tape.backward();
    return std::array{y[0].value(), x.gradient().value(), weight.gradient().value()};
  };
  const auto [y, dx, dweight] = results(true);
  const auto [exact_y, exact_dx, exact_dweight] = results(false);
  EXPECT_THAT(relative_distance(y, exact_y), is_fp8_rounding());
  EXPECT_THAT(relative_distance(dx, exact_dx), is_fp8_rounding());
  EXPECT_THAT(dweight, IsExactly(exact_dweight));
}

TEST_P(EveryBackend, AdaptedProjectionsMatchMergedWeights) {
  // A GPU cuts the sum over this many rows, and runs blocks in pairs.
  const bool on_hopper = device().is_cuda() && GetParam() != Backend::sm_80;
  expect_adapted_projection(on_hopper ? 2100 : 40, 256, {136, 64, 64}, 16, bf16, device());
  if (device().is_cuda() && !is_gpu(GetParam())) return;
  // The main sum is cut, and only one part may add the terms.
  expect_adapted_projection(9, 2100, {5, -3, 7}, 5, f32, device());
  if (!is_gpu(GetParam())) return;
  for (const int64_t rank : {8, 64})
    expect_adapted_projection(2100, 256, {136, 64, 64}, rank, bf16, device());
}

}  // namespace
}  // namespace weft::test
