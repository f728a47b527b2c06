#include <cmath>

#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/moe/swiglu.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

/// The derivative of swiglu by its gate, by central differences.
double gate_slope(double gate, double up) {
  constexpr double kStep = 1e-5;
  return (reference::swiglu(gate + kStep, up) - reference::swiglu(gate - kStep, up)) / (2 * kStep);
}

TEST_P(EveryBackend, SwigluAndItsGradientsMatchTheHost) {
  for (const auto& [dtype, width] : {std::pair{bf16, 136}, std::pair{f32, 37}}) {
    SCOPED_TRACE(describe(dtype, {width}));
    // The halves of one projection, with gates far enough out to overflow a careless sigmoid.
    Array values = randn({19, 2, width}, Seed{1}, device(), dtype, 3);
    values(0, 0, 0) = -200;
    values(0, 0, 1) = 100;
    const Tensor both = values.to(device(), dtype);
    const Tensor gate = both.select(1, 0);
    const Tensor up = both.select(1, 1);
    const Tensor dy = randn({19, width}, Seed{2}, device(), dtype);
    EXPECT_THAT(ops::swiglu(gate, up), IsClose(zip(gate, up, reference::swiglu), tolerance(dtype)));

    const ops::SwigluGradients gradients = ops::swiglu_backward(dy, gate, up);
    EXPECT_THAT(gradients.gate,
                IsClose(zip(dy, zip(gate, up, gate_slope), std::multiplies()), tolerance(dtype)));
    EXPECT_THAT(gradients.up, IsClose(zip(gate, dy, reference::swiglu), tolerance(dtype)));
  }
}

TEST_P(EveryBackend, SwigluClampsAtItsLimitAndPassesNoGradientThere) {
  const Tensor gate = Array({5}, {3, -3, 1, 1, NAN}).to(device());
  const Tensor up = Array({5}, {1, 1, 5, -5, 1}).to(device());
  const Array gates({5}, {2, -3, 1, 1, NAN});
  EXPECT_THAT(ops::swiglu(gate, up, 2),
              IsClose(zip(gates, {{5}, {1, 1, 2, -2, 1}}, reference::swiglu), tolerance(f32)));
  const ops::SwigluGradients gradients =
      ops::swiglu_backward(Array::filled({5}, 1).to(device()), gate, up, {}, 2);
  EXPECT_THAT(gradients.gate, IsClose(zip(gates, {{5}, {0, 1, 2, -2, 1}}, gate_slope), tolerance(f32)));
  EXPECT_THAT(gradients.up, IsClose(zip(gates, {{5}, {1, 1, 0, 0, 1}}, reference::swiglu), tolerance(f32)));
}

TEST(Swiglu, LeavesOutWhatIsNotWantedAndChecksItsOperands) {
  const Tensor x = randn({3, 5}, Seed{1}, Device::interpreter());
  const ops::SwigluGradients only_up = ops::swiglu_backward(x, x, x, {.gate = false});
  EXPECT_FALSE(only_up.gate.defined());
  EXPECT_THAT(only_up.up, IsExactly(ops::swiglu_backward(x, x, x).up));
  EXPECT_EQ(message_of<ShapeError>([&] { ops::swiglu(x, blank({3, 4})); }),
            "swiglu: up has shape [3, 4], needs [3, 5]");
}

/// The layer and its gradients on the host, one choice of one token at a time.
struct HostLayer {
  Array x, gate_up, down, routing, dout;
  Array out = 0 * x, dx = 0 * x, dgate_up = 0 * gate_up, ddown = 0 * down, drouting = 0 * routing;

  void add_choice(int64_t t, int64_t j, int64_t e) {
    const int64_t inner = down.size(2);
    const int64_t hidden = x.size(1);
    for (int64_t i = 0; i < inner; ++i) {
      double gate = 0;
      double up = 0;
      double dactive = 0;
      for (int64_t h = 0; h < hidden; ++h) {
        gate += gate_up(e, i, h) * x(t, h);
        up += gate_up(e, inner + i, h) * x(t, h);
        dactive += dout(t, h) * down(e, h, i);
      }
      const double active = reference::swiglu(gate, up);
      const double weighted = routing(t, j) * active;
      const double dgate = routing(t, j) * dactive * gate_slope(gate, up);
      const double dup = routing(t, j) * reference::swiglu(gate, dactive);
      drouting(t, j) += dactive * active;
      for (int64_t h = 0; h < hidden; ++h) {
        out(t, h) += weighted * down(e, h, i);
        ddown(e, h, i) += weighted * dout(t, h);
        dgate_up(e, i, h) += dgate * x(t, h);
        dgate_up(e, inner + i, h) += dup * x(t, h);
        dx(t, h) += dgate * gate_up(e, i, h) + dup * gate_up(e, inner + i, h);
      }
    }
  }
};

struct LayerCase {
  DType dtype;
  int64_t tokens, hidden, inner;
  bool accumulate = false;
};

/// Of five experts, every token picks the second, and one of the last two. The others stay empty.
Array skewed_choices(int64_t tokens) {
  Array ids = Array::filled({tokens, 2}, 1);
  for (int64_t t = 0; t < tokens; ++t) ids(t, t % 2) = t % 7 == 0 ? 3 : 4;
  return ids;
}

void expect_layer(const LayerCase& c, Device device) {
  SCOPED_TRACE(describe(c.dtype, {c.tokens, c.hidden, c.inner}));
  constexpr int64_t kExperts = 5;
  const float deviation = 1 / std::sqrt(static_cast<float>(c.hidden));
  const ops::ExpertWeights weights{
      randn({kExperts, 2 * c.inner, c.hidden}, Seed{1}, device, c.dtype, deviation),
      randn({kExperts, c.hidden, c.inner}, Seed{2}, device, c.dtype, deviation)};
  const Tensor x = randn({c.tokens, c.hidden}, Seed{3}, device, c.dtype);
  const Tensor dout = randn(x.shape(), Seed{4}, device, c.dtype);
  const Tensor routing = randn({c.tokens, 2}, Seed{5}, device);
  const auto destination = [&](const Tensor& weight) -> ops::Destination {
    return {
        c.accumulate ? randn(weight.shape(), Seed{6}, device) : Tensor::empty(weight.shape(), f32, device),
        c.accumulate};
  };
  const ops::Destination dgate_up = destination(weights.gate_up);
  const ops::Destination ddown = destination(weights.down);

  HostLayer host{x, weights.gate_up, weights.down, routing, dout};
  if (c.accumulate) {
    host.dgate_up = dgate_up.tensor;
    host.ddown = ddown.tensor;
  }
  const Array ids = skewed_choices(c.tokens);
  for (int64_t t = 0; t < c.tokens; ++t) {
    for (const int64_t j : {0, 1}) host.add_choice(t, j, std::lround(ids(t, j)));
  }

  const ops::DispatchPlan plan = ops::plan_dispatch(ids.to(device, i32), kExperts);
  const auto [out, preactivations] = ops::fused_experts(x, weights, plan, routing);
  const ops::FusedExpertsGradients gradients =
      ops::fused_experts_backward(dout, x, weights, plan, routing, preactivations, dgate_up, ddown);
  // Rounded on the way: the pre-activations, the activations or their gradients, each row, and the sum.
  const double error = tolerance(c.dtype, c.hidden + c.tokens, /*roundings=*/4);
  EXPECT_THAT(out, IsClose(host.out, error));
  EXPECT_THAT(gradients.x, IsClose(host.dx, error));
  EXPECT_THAT(gradients.routing, IsClose(host.drouting, error));
  EXPECT_THAT(dgate_up.tensor, IsClose(host.dgate_up, error));
  EXPECT_THAT(ddown.tensor, IsClose(host.ddown, error));
}

TEST_P(EveryBackend, FusedExpertsMatchTheHostAtAlignedSizes) {
  expect_layer({bf16, 140, 136, 264}, device());
}

TEST_P(EveryBackend, FusedExpertsMatchTheHostAtOddSizes) {
  expect_layer({bf16, 22, 37, 21}, device());
  expect_layer({.dtype = f32, .tokens = 140, .hidden = 37, .inner = 21, .accumulate = true}, device());
}

TEST_P(EveryBackend, FusedExpertsOfNoTokensHaveZeroGradients) { expect_layer({bf16, 0, 37, 21}, device()); }

TEST(FusedExperts, ErrorsNameTheCause) {
  const ops::DispatchPlan plan = ops::plan_dispatch(blank({3, 2}, i32), 4);
  const auto run = [&](const Tensor& down, const Tensor& routing) {
    ops::fused_experts(blank({3, 8}), {blank({4, 12, 8}), down}, plan, routing);
  };
  EXPECT_THAT(message_of<ShapeError>([&] { run(blank({4, 6, 8}), blank({3, 2})); }),
              HasSubstr("down has shape [4, 6, 8]"));
  EXPECT_THAT(message_of<DTypeError>([&] { run(blank({4, 8, 6}), blank({3, 2}, bf16)); }),
              HasSubstr("routing is bf16"));
}

}  // namespace
}  // namespace weft::test
