// The expert layer one step at a time: dispatched and received rows, projections and SwiGluExperts.
#include <algorithm>
#include <cmath>

#include "weft/ops/elementwise/copy.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/moe/swiglu_experts.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using ops::GroupedStrategy;
using testing::HasSubstr;

constexpr int64_t kExperts = 4;
constexpr int64_t kWidth = 24;

/// Hidden and inner widths are equal, so that the projections share their kernels.
struct Layer {
  Layer(DType dtype, int64_t tokens, Device device)
      : gate_up(randn({kExperts, 2 * kWidth, kWidth}, Seed{1}, device, dtype, 0.2F)),
        down(randn({kExperts, kWidth, kWidth}, Seed{2}, device, dtype, 0.2F)),
        x(randn({tokens, kWidth}, Seed{3}, device, dtype)),
        logits(randn({tokens, kExperts}, Seed{4}, device, dtype)),
        steps(gate_up.slice(1, 0, kWidth), gate_up.slice(1, kWidth, 2 * kWidth), down) {}

  /// The fused layer, which is compared with the host elsewhere.
  [[nodiscard]] ops::FusedExpertsResult fused(const ops::Routing& routing) const {
    return ops::fused_experts(x, {gate_up, down}, ops::plan_dispatch(routing.ids, kExperts),
                              ops::cast(routing.weights, f32));
  }

  Tensor gate_up, down, x, logits;
  ops::SwiGluExperts steps;
};

void expect_steps_match_fused(DType dtype, int64_t tokens, Device device) {
  SCOPED_TRACE(describe(dtype, {tokens}));
  const Layer layer(dtype, tokens, device);
  const double error = tolerance(dtype, kWidth + tokens, /*roundings=*/6);
  const ops::RouteOptions options{.top_k = 2};
  const ops::Routing routing = ops::route(layer.logits, options);
  EXPECT_THAT(layer.steps.forward(layer.x, layer.logits, options), IsClose(layer.fused(routing).out, error));

  const ops::Routing training = ops::into_training(routing, layer.logits, {.scale = 2});
  const ops::Dispatched dispatched =
      ops::Dispatched(layer.x, routing, kExperts).with_weights(training.weights);
  const auto [y, cache] = layer.steps.forward_training(dispatched.rows());
  const auto [out, preactivations] = layer.fused(training);
  EXPECT_THAT(dispatched.combine(y), IsClose(out, error));

  const Tensor dout = randn(out.shape(), Seed{5}, device, dtype);
  const Tensor dgate_up = Tensor::empty(layer.gate_up.shape(), f32, device);
  const Tensor ddown = Tensor::empty(layer.down.shape(), f32, device);
  const ops::FusedExpertsGradients expected =
      ops::fused_experts_backward(dout, layer.x, {layer.gate_up, layer.down}, dispatched.plan(),
                                  training.weights, preactivations, {dgate_up}, {ddown});
  const ops::CombineGradients combined = dispatched.combine_backward(dout, y);
  const ops::ExpertsGradients gradients = layer.steps.backward(combined.y, cache);
  EXPECT_THAT(combined.weights, IsClose(expected.routing, error));
  EXPECT_THAT(dispatched.backward(gradients.input), IsClose(expected.x, error));
  EXPECT_THAT(gradients.gate, IsClose(dgate_up.slice(1, 0, kWidth), error));
  EXPECT_THAT(gradients.up, IsClose(dgate_up.slice(1, kWidth, 2 * kWidth), error));
  EXPECT_THAT(gradients.down, IsClose(ddown, error));
  EXPECT_EQ(gradients.down.dtype(), f32);
}

TEST_P(EveryBackend, ExpertStepsMatchTheFusedLayerInF16) {
  expect_steps_match_fused(f16, 19, device());
  expect_steps_match_fused(f16, 0, device());
}

TEST(SwiGluExperts, StepsMatchTheFusedLayerInTheOtherTypes) {
  for (const DType dtype : {f32, bf16}) expect_steps_match_fused(dtype, 7, Device::interpreter());
}

TEST(SwiGluExperts, TakesTheGroupedRouter) {
  const Layer layer(f32, 7, Device::interpreter());
  const Tensor bias = randn({kExperts}, Seed{6}, Device::interpreter());
  const ops::RouteOptions options{.top_k = 2, .scale = 2.5F, .groups = {.count = 2}};
  EXPECT_THAT(layer.steps.forward_sigmoid_grouped(layer.x, layer.logits, bias, options),
              IsClose(layer.fused(ops::route_sigmoid_grouped(layer.logits, bias, options)).out,
                      tolerance(f32, 2 * kWidth)));
}

TEST(SwiGluExperts, WhatIsNotWantedIsAbsentAndNeverAllocated) {
  const Device device = Device::interpreter();
  const Layer layer(f32, 1, device);
  const ops::Dispatched dispatched(layer.x, ops::route(layer.logits, {.top_k = 2}), kExperts);
  const auto [y, cache] = layer.steps.forward_training(dispatched.rows());
  const ops::ExpertsGradients all = layer.steps.backward(y, cache);
  for (const int only : {0, 1, 2, 3, 4}) {
    SCOPED_TRACE(only);
    device.reset_peak_memory();
    const size_t before = device.memory_use().allocated;
    const ops::ExpertsGradients some =
        layer.steps.backward(y, cache, {only == 0, only == 1, only == 2, only == 3});
    const size_t weight_gradients = (device.memory_use().peak_allocated - before) / all.down.bytes();
    EXPECT_EQ(weight_gradients, only >= 1 && only <= 3 ? 1 : 0);
    int index = 0;
    for (const auto member : {&ops::ExpertsGradients::input, &ops::ExpertsGradients::gate,
                              &ops::ExpertsGradients::up, &ops::ExpertsGradients::down}) {
      if (index++ == only) {
        EXPECT_THAT(some.*member, IsExactly(all.*member));
      } else {
        EXPECT_FALSE((some.*member).defined());
      }
    }
  }
}

TEST_P(EveryBackend, EveryGroupedStrategyCountsEachExpertsRowsInItsGradient) {
  const auto ones = [&](const Shape& shape) { return Array::filled(shape, 1).to(device(), f16); };
  const auto all = [](double value) { return Array::filled({kWidth, kWidth}, value); };
  const Tensor weights = randn({kExperts, kWidth, kWidth}, Seed{1}, device(), f16);
  const Tensor x = ones({8, kWidth});
  const ops::ExpertRows rows =
      ops::ReceivedExpertRows(x, integers({2, 0, 2, 2, 0, 2, 0, 2}, device()), {0, kExperts}).grouped();
  const auto product = [&](const Tensor& matrices) {
    return reference::joined({reference::matmul(x.slice(0, 0, 3), matrices.select(0, 0)),
                              reference::matmul(x.slice(0, 3, 8), matrices.select(0, 2))},
                             x.shape());
  };
  for (const GroupedStrategy strategy : {GroupedStrategy::scalar, GroupedStrategy::tensor_core}) {
    if (strategy == GroupedStrategy::tensor_core && !device().is_cuda()) {
      EXPECT_THAT(message_of<DeviceError>([&] { ops::expert_projection(rows, weights, strategy); }),
                  HasSubstr("has no tensor cores"));
      continue;
    }
    EXPECT_THAT(ops::expert_projection(rows, weights, strategy).values(),
                IsClose(product(weights.transposed()), tolerance(f16, kWidth)));
    const ops::ProjectionGradients gradients =
        ops::expert_projection_backward(x, rows, weights, {}, strategy);
    EXPECT_THAT(gradients.input, IsClose(product(weights), tolerance(f16, kWidth)));
    EXPECT_THAT(gradients.weights,
                IsExactly(reference::joined({all(3), all(0), all(5), all(0)}, weights.shape())));
  }
}

TEST(ExpertProjection, RowsOfABufferPastTheGroupsAreNeverRead) {
  const Device device = Device::interpreter();
  Array buffer = Array::filled({16, 2}, NAN);
  std::fill_n(buffer.values.begin(), 8 * 2, 1);
  const Tensor x = buffer.to(device).slice(0, 0, 8);
  const ops::ExpertRows rows =
      ops::ReceivedExpertRows(x, integers({0, 0, 0, 1, 1, 1, 1, 1}, device), {0, 2}).grouped().with_values(x);
  const Tensor weights = Array::filled({2, 2, 2}, 1).to(device);
  EXPECT_THAT(ops::expert_projection(rows, weights).values(), IsExactly(Array::filled({8, 2}, 2)));
  const ops::ProjectionGradients gradients = ops::expert_projection_backward(x, rows, weights);
  EXPECT_THAT(gradients.input, IsExactly(Array::filled({8, 2}, 2)));
  EXPECT_THAT(gradients.weights, IsExactly({{2, 2, 2}, {3, 3, 3, 3, 5, 5, 5, 5}}));
}

TEST_P(EveryBackend, SerialCombineAddsColumnsInOrder) {
  // In f32, 2^24 + 1 is 2^24, so only the ones after the second large term count.
  const ops::DispatchPlan plan = ops::plan_dispatch(integers({0}, device()).reshape({1, 1}), kExperts);
  const Tensor y = Array({1, 8}, {1 << 24, 1, 1, 1, -(1 << 24), 1, 1, 1}).to(device());
  const Tensor ones = Array::filled({1, 8}, 1).to(device());
  EXPECT_THAT(ops::combine_backward(ones, y, plan, ones.slice(1, 0, 1), {.y = false}).weights,
              IsExactly({{1, 1}, {3}}));
}

TEST(ReceivedExpertRows, SortsStablyAndRestoresTheOrderOfArrival) {
  const Device device = Device::interpreter();
  const Tensor x = Array({5, 1}, {10, 11, 12, 13, 14}).to(device, bf16);
  const ops::ReceivedExpertRows received(x, integers({6, 4, 6, 4, 7}, device), {.begin = 4, .count = 4});
  const ops::ExpertRows rows = received.grouped();
  EXPECT_THAT(rows.values(), IsExactly({{5, 1}, {11, 13, 10, 12, 14}}));
  EXPECT_THAT(rows.groups().offsets().to_integers(), testing::ElementsAre(0, 2, 2, 4, 5));
  EXPECT_THAT(received.restore(rows.values()), IsExactly(x));
  EXPECT_THAT(received.sort_gradient(x), IsExactly(rows.values()));
}

TEST(ReceivedExpertRows, TakesOnlyRowsForItsOwnExperts) {
  const auto receive = [](const std::vector<int64_t>& ids, ops::ExpertRange owned) {
    return ops::ReceivedExpertRows(blank({std::ssize(ids), 3}), ids, owned);
  };
  EXPECT_EQ(message_of<ValueError>([&] { receive({4, 8}, {4, 4}); }),
            "ReceivedExpertRows: row 1 is for expert 8, outside [4, 8)");
  EXPECT_THAT(message_of<ValueError>([&] { receive({3}, {4, 4}); }), HasSubstr("expert 3"));
  EXPECT_THAT(message_of<ValueError>([&] { receive({4}, {4, 0}); }), HasSubstr("outside [4, 4)"));

  const ops::ReceivedExpertRows none = receive({}, {4, 0});
  const Tensor y = ops::expert_projection(none.grouped(), blank({0, 5, 3})).values();
  EXPECT_EQ(none.restore(y).shape(), (Shape{0, 5}));
  EXPECT_EQ(ops::expert_projection_backward(y, none.grouped(), blank({0, 5, 3})).input.shape(),
            (Shape{0, 3}));
}

TEST(SwiGluExperts, ErrorsNameTheCause) {
  const Tensor gate = blank({4, 6, 8});
  EXPECT_EQ(message_of<ShapeError>([&] { (void)ops::SwiGluExperts(gate, gate, gate); }),
            "SwiGluExperts: down has shape [4, 6, 8], needs [4, 8, 6]");
  EXPECT_EQ(message_of<DTypeError>([&] { (void)ops::SwiGluExperts(gate, blank({4, 6, 8}, f16), gate); }),
            "SwiGluExperts: up is f16, needs f32");
  EXPECT_THAT(message_of<ShapeError>([&] { (void)ops::SwiGluExperts(blank({4, 0, 8}), gate, gate); }),
              HasSubstr("needs positive sizes"));
  const ops::SwiGluExperts experts(gate, gate, gate.transposed());
  EXPECT_EQ(message_of<ShapeError>([&] { (void)experts.forward(blank({3, 8}), blank({3, 5}), {}); }),
            "SwiGluExperts: logits has shape [3, 5], needs [3, 4]");
  EXPECT_THAT(message_of<DTypeError>([&] {
                (void)experts.forward(blank({3, 8}), blank({3, 4}), {}, GroupedStrategy::tensor_core);
              }),
              HasSubstr("tensor cores need f16 or bf16"));

  const ops::Dispatched dispatched(blank({3, 8}), ops::route(blank({3, 4}), {}), 4);
  EXPECT_THAT(message_of<DTypeError>([&] { (void)dispatched.with_weights(blank({3, 1}, bf16)); }),
              HasSubstr("weights is bf16"));
  EXPECT_THAT(message_of<DTypeError>([&] { (void)dispatched.combine(blank({3, 8}, bf16)); }),
              HasSubstr("y is bf16"));
  EXPECT_THAT(message_of<ShapeError>([&] { ops::expert_projection(dispatched.rows(), blank({5, 6, 8})); }),
              HasSubstr("weights has shape [5, 6, 8], needs [4, any, 8]"));
}

}  // namespace
}  // namespace weft::test
