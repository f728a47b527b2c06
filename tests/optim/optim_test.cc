#include <array>

#include "weft/dsl/error.h"
#include "weft/optim/adamw.h"
#include "weft/optim/clip.h"
#include "weft/optim/schedule.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using nn::Parameter;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

void give_gradient(const Parameter& parameter, double value) {
  parameter.gradient().add(Array::filled(parameter.value().shape(), value).to(parameter.value().device()));
}

Parameter ones(const Shape& shape, Device device, DType dtype = f32) {
  return Parameter(Array::filled(shape, 1).to(device, dtype));
}

// With a constant gradient, Adam's direction is its sign, so each step moves a weight by the rate.

TEST_P(EveryBackend, AdamWCountsStepsForEachParameterAndUpdatesATieOnce) {
  const Parameter early = ones({2, 3}, device());
  const Parameter late = ones({2, 3}, device());
  const Parameter frozen = early.frozen_alias();
  const std::array parameters{early, frozen, late, early};
  optim::AdamW adamw({.rule = {.weight_decay = 0.5F}});

  give_gradient(early, 3);
  adamw.step(parameters, 0.1);
  EXPECT_THAT(early.value(), IsClose(Array::filled({2, 3}, 0.95 - 0.1), 1e-5));
  EXPECT_THAT(late.value(), IsExactly(Array::filled({2, 3}, 1)));
  EXPECT_FALSE(adamw.states().contains(late.id()));

  give_gradient(early, 3);
  give_gradient(late, -2);
  adamw.step(parameters, 0.1);
  EXPECT_THAT(early.value(), IsClose(Array::filled({2, 3}, 0.85 * 0.95 - 0.1), 1e-5));
  EXPECT_THAT(late.value(), IsClose(Array::filled({2, 3}, 0.95 + 0.1), 1e-5));
  EXPECT_THAT(frozen.value(), IsExactly(Array::filled({2, 3}, 1)));
  EXPECT_EQ(adamw.states().at(early.id()).steps, 2);
  EXPECT_EQ(adamw.states().at(late.id()).steps, 1);
  EXPECT_FALSE(adamw.states().at(late.id()).tensors.master.defined());
}

TEST_P(EveryBackend, AdamWCanSpareVectorsTheDecay) {
  const std::array parameters{ones({6}, device()), ones({2, 3}, device())};
  for (const Parameter& parameter : parameters) give_gradient(parameter, 0);
  optim::AdamW({.rule = {.weight_decay = 0.5F}, .decay_vectors = false}).step(parameters, 0.5);
  EXPECT_THAT(parameters[0].value(), IsExactly(Array::filled({6}, 1)));
  EXPECT_THAT(parameters[1].value(), IsExactly(Array::filled({2, 3}, 0.75)));
}

TEST_P(EveryBackend, TheMasterGathersUpdatesThatBf16WouldRoundAway) {
  // Below 1, bf16 has steps of 2^-8. One update is an eighth of that.
  const std::array parameters{ones({6}, device(), bf16)};
  optim::AdamW adamw({.rule = {.weight_decay = 0}});
  for (int step = 1; step <= 8; ++step) {
    give_gradient(parameters[0], 1);
    adamw.step(parameters, 0x1p-11);
    if (step == 1) {
      EXPECT_THAT(parameters[0].value(), IsExactly(Array::filled({6}, 1)));
    }
  }
  EXPECT_THAT(parameters[0].value(), IsExactly(Array::filled({6}, 1 - 0x1p-8)));
}

TEST_P(EveryBackend, GlobalClippingCountsATieOnceAndScalesTheUpdate) {
  const Parameter first = ones({1}, device());
  const Parameter second = ones({2, 2}, device());
  const std::array parameters{first, second, first, ones({3}, device())};
  EXPECT_FALSE(optim::clip_by_global_norm(parameters, 1).norm.defined());

  give_gradient(first, 3);
  give_gradient(second, 2);
  const ops::GradientClip clip = optim::clip_by_global_norm(parameters, 1);
  EXPECT_THAT(clip.norm, IsClose(Array::filled({}, 5), 1e-6));
  optim::AdamW adamw;
  adamw.step(parameters, 0.1, clip);
  EXPECT_THAT(adamw.states().at(first.id()).tensors.first_moment,
              IsClose(Array::filled({1}, 0.1 * 3 / 5), 1e-5));
}

TEST(AdamW, RefusesOptionsOutOfRange) {
  EXPECT_THAT(message_of<ValueError>([] { return optim::AdamW({.rule = {.beta2 = 1}}); }),
              HasSubstr("beta is 1"));
  EXPECT_THAT(message_of<ValueError>([] { return optim::AdamW({.rule = {.epsilon = 0}}); }),
              HasSubstr("epsilon"));
}

void expect_rates(const optim::Schedule& schedule, const std::vector<double>& expected) {
  std::vector<double> rates;
  while (rates.size() < expected.size()) rates.push_back(schedule(std::ssize(rates)));
  EXPECT_THAT(rates, Pointwise(DoubleNear(1e-12), expected));
}

TEST(Schedule, FollowsItsFormula) {
  expect_rates(optim::constant(2), {2, 2});
  expect_rates(optim::linear(4, 1, 3), {4, 3, 2, 1, 1});
  expect_rates(optim::cosine(5, 1, 3), {5, 4, 2, 1, 5});
  expect_rates(optim::with_warmup(0, optim::linear(4, 1, 3)), {4, 3, 2});
  expect_rates(optim::with_warmup(4, optim::linear(4, 1, 3)), {1, 2, 3, 4, 3, 2, 1});
  EXPECT_THAT(message_of<ValueError>([] { optim::cosine(1, 0, 0); }), HasSubstr("steps is 0"));
}

}  // namespace
}  // namespace weft::test
