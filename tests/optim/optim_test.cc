#include <array>
#include <cmath>
#include <map>

#include "weft/dsl/error.h"
#include "weft/nn/io/safetensors.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/optimizer/muon.h"
#include "weft/optim/clip.h"
#include "weft/optim/master.h"
#include "weft/optim/muon.h"
#include "weft/optim/schedule.h"
#include "weft/optim/tensor_shard.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using nn::Parameter;
using optim::Optimizer;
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
  Optimizer adamw(optim::with_masters(optim::adamw({.weight_decay = 0.5F})));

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
  EXPECT_EQ(adamw.states().at(early.id()).moments->steps, 2);
  EXPECT_EQ(adamw.states().at(late.id()).moments->steps, 1);
  EXPECT_FALSE(adamw.states().at(late.id()).master.defined());
}

TEST_P(EveryBackend, AdamWCanSpareVectorsTheDecay) {
  const std::array parameters{ones({6}, device()), ones({2, 3}, device())};
  for (const Parameter& parameter : parameters) give_gradient(parameter, 0);
  Optimizer(optim::adamw({.weight_decay = 0.5F, .decay_vectors = false})).step(parameters, 0.5);
  EXPECT_THAT(parameters[0].value(), IsExactly(Array::filled({6}, 1)));
  EXPECT_THAT(parameters[1].value(), IsExactly(Array::filled({2, 3}, 0.75)));
}

TEST_P(EveryBackend, TheMasterGathersUpdatesThatBf16WouldRoundAway) {
  // Below 1, bf16 has steps of 2^-8. One update is an eighth of that.
  const std::array parameters{ones({5, 1000}, device(), bf16)};
  Optimizer adamw(optim::with_masters(optim::adamw({.weight_decay = 0})));
  for (int step = 1; step <= 8; ++step) {
    give_gradient(parameters[0], 1);
    adamw.step(parameters, 0x1p-11);
    if (step == 1) {
      EXPECT_THAT(parameters[0].value(), IsExactly(Array::filled({5, 1000}, 1)));
    }
  }
  EXPECT_THAT(parameters[0].value(), IsExactly(Array::filled({5, 1000}, 1 - 0x1p-8)));
}

TEST_P(EveryBackend, MomentsInBf16DecayByLessThanTheirPrecision) {
  // Rounded to nearest, the second moment would stay as the first step left it.
  const std::array parameters{ones({4096}, device())};
  const Tensor gradient = randn({4096}, Seed{1}, device());
  const auto second_moment = [&](DType dtype) {
    Optimizer adamw(optim::adamw({.beta2 = 0.999F, .moments = dtype}));
    parameters[0].gradient().add_shared(gradient);
    for (int step = 0; step < 100; ++step) {
      adamw.step(parameters, 0);
      give_gradient(parameters[0], 0);
    }
    parameters[0].gradient().clear();
    const Tensor second = adamw.states().at(parameters[0].id()).moments.value().second;
    EXPECT_EQ(second.dtype(), dtype);
    return Array(second);
  };
  const Array exact = second_moment(f32);
  const Array rounded = second_moment(bf16);
  // Each element takes a random walk of 100 steps, and their mean is unbiased.
  EXPECT_NEAR(inner(rounded, exact) / inner(exact, exact), 1, 0.01);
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
  Optimizer adamw(optim::adamw());
  adamw.step(parameters, 0.1, clip);
  EXPECT_THAT(adamw.states().at(first.id()).moments->first, IsClose(Array::filled({1}, 0.1 * 3 / 5), 1e-5));
}

/// What make_optimizers.py stored.
Tensor stored(const std::string& name, Device device = Device::interpreter()) {
  static const nn::SafetensorsFile file(test_data("optimizers.safetensors"));
  return file.load(name, device);
}

/// How far the script's steps move its "wide" [6,10] or "tall" [10,6] weights, or their masters.
Tensor movement(const optim::Rule& rule, const std::string& shape, Device device, DType dtype = f32,
                double loss_scale = 1) {
  const Array start(stored(shape + ".start"));
  const std::array parameters{Parameter(start.to(device, dtype))};
  const Tensor gradients = stored(shape + ".gradients");
  Optimizer optimizer(rule);
  for (int64_t step = 0; step < gradients.size(0); ++step) {
    parameters[0].gradient().add((loss_scale * Array(gradients.select(0, step))).to(device));
    optimizer.step(parameters, 0.125);
  }
  const Tensor master = optimizer.states().at(parameters[0].id()).master;
  const Array end(master.defined() ? master : parameters[0].value());
  EXPECT_THAT(parameters[0].value(), IsExactly(end.to(device, dtype)));
  return (end + -1 * start).to(device);
}

constexpr optim::AdamOptions kAdam{.beta1 = 0.75F, .beta2 = 0.5F, .epsilon = 0.0625F, .weight_decay = 0.25F};

TEST_P(EveryBackend, AdamAndItsVariantsFollowPyTorch) {
  optim::AdamOptions amsgrad = kAdam;
  amsgrad.amsgrad = true;
  optim::AdamOptions cautious = kAdam;
  cautious.cautious = true;
  const std::map<std::string, optim::Rule> rules{
      {"adam", optim::adam(kAdam)},
      {"adam_defaults", optim::adam()},
      {"adamw", optim::adamw(kAdam)},
      {"adamw_defaults", optim::adamw()},
      {"amsgrad", optim::adamw(amsgrad)},
      {"cautious", optim::adamw(cautious)},
      {"by_value", optim::clipped_by_value(optim::adamw(kAdam), 0.5F)},
      {"by_norm", optim::clipped_by_norm(optim::adamw(kAdam), 3)}};
  for (const auto& [name, rule] : rules) {
    EXPECT_THAT(movement(rule, "wide", device()), IsClose(stored("wide." + name), 1e-5)) << name;
  }
  // Clipping sees the gradient after the loss scale is divided out.
  for (const std::string name : {"adamw", "by_value", "by_norm"}) {
    EXPECT_THAT(movement(optim::with_masters(rules.at(name), 64), "wide", device(), bf16, 64),
                IsClose(stored("wide." + name), 1e-5))
        << name;
  }
}

TEST_P(EveryBackend, MuonFollowsPyTorch) {
  const optim::Rule usual = optim::muon({.weight_decay = 0.25F});
  const optim::Rule other =
      optim::muon({.beta = 0.5F, .nesterov = false, .average = true, .scale = optim::MuonScale::match_adamw});
  // Each of the five iterations can enlarge an error by 3.4 times.
  for (const std::string shape : {"wide", "tall"}) {
    EXPECT_THAT(movement(usual, shape, device()), IsClose(stored(shape + ".muon"), 1e-4)) << shape;
    EXPECT_THAT(movement(other, shape, device()), IsClose(stored(shape + ".muon_other"), 1e-4)) << shape;
  }
}

TEST_P(EveryBackend, MuonOrthogonalizesEachMatrixOfAStackInBf16) {
  // Orthogonal rows of unequal lengths keep their directions, and their lengths follow the polynomial.
  // The last shape takes a GPU's widest tiles, and would keep the interpreter busy for long.
  std::vector<Shape> shapes{{2, 21, 67}};
  if (GetParam() != Backend::interpreter) shapes.push_back({2, 264, 136});
  for (const Shape& shape : shapes) {
    const bool is_tall = shape[1] > shape[2];
    const auto [shorter, longer] = std::minmax(shape[1], shape[2]);
    Array given = Array::filled(shape);
    Array expected = given;
    for (int64_t matrix = 0; matrix < 2; ++matrix) {
      const auto length = [&](int64_t i) { return static_cast<double>((1 + i % 2) << (4 * matrix)); };
      double squares = 0;
      for (int64_t i = 0; i < shorter; ++i) squares += length(i) * length(i);
      for (int64_t i = 0; i < shorter; ++i) {
        double s = length(i) / std::sqrt(squares);
        for (int step = 0; step < 5; ++step) s *= 3.4445 - 4.775 * s * s + 2.0315 * std::pow(s, 4);
        const int64_t j = (5 * i + matrix) % longer;
        given(matrix, is_tall ? j : i, is_tall ? i : j) = length(i);
        expected(matrix, is_tall ? j : i, is_tall ? i : j) = s;
      }
    }
    EXPECT_THAT(ops::orthogonalize(given.to(device(), bf16), bf16).multiplied(),
                IsClose(expected, tolerance(bf16, 1, 15)));
  }
}

TEST_P(EveryBackend, MuonTakesTheListedMatricesAndAdamWTheRest) {
  const std::array parameters{Parameter(stored("wide.start", device())), ones({6}, device())};
  Optimizer optimizer(
      optim::muon_with_adamw({parameters[0].id()}, {.weight_decay = 0.25F}, {.weight_decay = 0}));
  const Tensor gradients = stored("wide.gradients");
  for (int64_t step = 0; step < gradients.size(0); ++step) {
    parameters[0].gradient().add(Array(gradients.select(0, step)).to(device()));
    give_gradient(parameters[1], 1);
    optimizer.step(parameters, 0.125);
  }
  EXPECT_THAT(parameters[0].value(), IsClose(Array(stored("wide.start")) + stored("wide.muon"), 1e-4));
  EXPECT_THAT(parameters[1].value(), IsClose(Array::filled({6}, 1 - 4 * 0.015 * 0.125), 1e-6));
}

TEST_P(EveryBackend, AStepThatIsNotFiniteLeavesNoTrace) {
  for (const optim::Rule& rule : {optim::adamw(kAdam), optim::muon({.weight_decay = 0.25F})}) {
    const auto weights_after = [&](const std::vector<double>& corners) {
      const std::array parameters{Parameter(stored("wide.start", device()))};
      Optimizer optimizer(rule);
      for (const double corner : corners) {
        Array gradient(stored("wide.gradients").select(0, 0));
        gradient(5, 9) = corner;
        parameters[0].gradient().add(gradient.to(device()));
        const ops::GradientClip clip = optim::clip_by_global_norm(parameters, 1);
        optimizer.step(parameters, 0.125, clip);
        if (clip.skip.to_floats()[0] != 0) optimizer.discount_last_step();
      }
      return parameters[0].value();
    };
    EXPECT_THAT(weights_after({NAN, 1, INFINITY, 2}), IsExactly(weights_after({1, 2})));
  }
}

TEST(Optimizer, ErrorsNameTheCause) {
  EXPECT_THAT(message_of<ValueError>([] { optim::adamw({.beta2 = 1}); }), HasSubstr("beta2 is 1"));
  EXPECT_THAT(message_of<ValueError>([] { optim::adam({.epsilon = 0}); }), HasSubstr("epsilon is 0"));
  EXPECT_THAT(message_of<ValueError>([] { optim::adam({.cautious = true}); }), HasSubstr("needs adamw"));
  EXPECT_THAT(message_of<ValueError>([] { optim::with_masters(optim::adam(), 0); }),
              HasSubstr("loss_scale is 0"));
  EXPECT_THAT(message_of<ValueError>([] { Optimizer(optim::adam()).step({}, NAN); }),
              HasSubstr("rate is nan"));
  for (const Shape& shape : {Shape{4}, Shape{0, 4}, Shape{2, 2, 2}}) {
    const std::array parameters{ones(shape, Device::interpreter())};
    give_gradient(parameters[0], 1);
    EXPECT_THAT(message_of<ShapeError>([&] { Optimizer(optim::muon()).step(parameters, 1); }),
                HasSubstr(to_string(shape) + ", needs to be a matrix"));
  }
}

TEST(OptimizerTensorShard, SteppingAShardEqualsSlicingTheSteppedWhole) {
  const Device device = Device::cpu();
  const optim::Rule rule = optim::with_masters(optim::adamw({.weight_decay = 0.25F, .amsgrad = true}));
  const auto columns = [](const Tensor& whole) { return ops::contiguous(whole.slice(1, 3, 7)); };
  const std::array whole{Parameter(randn({6, 10}, Seed{1}, device, bf16))};
  Optimizer of_whole(rule);
  whole[0].gradient().add(randn({6, 10}, Seed{2}, device));
  of_whole.step(whole, 0.125);

  const std::array shard{whole[0].with_value(columns(whole[0].value()))};
  Optimizer of_shard(rule);
  of_shard.set_states(optim::cut_states(of_whole.states(), {{whole[0].id(), {{6, 10}, 1, 3, 7}}}));
  const Tensor gradient = randn({6, 10}, Seed{3}, device);
  shard[0].gradient().add(columns(gradient));
  whole[0].gradient().add(gradient);
  of_shard.step(shard, 0.125);
  of_whole.step(whole, 0.125);

  const optim::State& part = of_shard.states().at(whole[0].id());
  const optim::State& all = of_whole.states().at(whole[0].id());
  EXPECT_THAT(shard[0].value(), IsExactly(columns(whole[0].value())));
  EXPECT_THAT(part.master, IsExactly(columns(all.master)));
  EXPECT_THAT(part.moments->largest_second, IsExactly(columns(all.moments->largest_second)));
  EXPECT_EQ(part.moments->steps, 2);
}

TEST(OptimizerTensorShard, KeepsWhatIsAbsentAndRefusesWhatDoesNotFit) {
  using Shard = optim::OptimizerTensorShard;
  const Tensor x = Tensor::zeros({4, 2}, f32, Device::cpu());
  const Tensor half = Tensor::zeros({4, 2}, bf16, Device::cpu());
  const Tensor integer = Tensor::zeros({4, 2}, i32, Device::cpu());
  const Tensor elsewhere = x.to(Device::interpreter());
  const auto state = [](const Tensor& master, const Tensor& first, const Tensor& second,
                        const Tensor& largest = {}) {
    return optim::State{master, optim::Moments{1, first, second, largest}};
  };
  const Shard rows{{4, 2}, 0, 1, 3};
  EXPECT_FALSE(rows.cut({.master = x}).moments.has_value());
  const optim::State plain = rows.cut(state({}, half, half));
  EXPECT_FALSE(plain.master.defined() || plain.moments->largest_second.defined());
  EXPECT_EQ(plain.moments->second.shape(), (Shape{2, 2}));
  EXPECT_EQ(plain.moments->second.dtype(), bf16);
  EXPECT_EQ((Shard{{4, 2}, 1, 0, 2}.cut({.master = x}).master.data()), x.data());

  constexpr nn::ParameterId kKept{1};
  constexpr nn::ParameterId kUnused{2};
  const optim::States passed = optim::cut_states({{kKept, {.master = x}}}, {{kUnused, rows}});
  EXPECT_EQ(passed.size(), 1);
  EXPECT_EQ(passed.at(kKept).master.data(), x.data());

  for (const Shard& bad :
       {Shard{{}, 0, 0, 1}, Shard{{4, 2}, 2, 0, 1}, Shard{{4, 2}, 0, 2, 2}, Shard{{4, 2}, 1, 0, 3}}) {
    EXPECT_THROW(optim::cut_states({}, {{kUnused, bad}}), optim::PlacementError);
  }
  EXPECT_THAT(message_of<ShapeError>([&] { return rows.cut(state(x, x, x.transposed())); }),
              HasSubstr("the second moment has shape [2, 4]"));
  for (const optim::State& bad : {state({}, integer, integer), state({}, x, half), state({}, x, x, half),
                                  state(half, half, half), state(x, half, half)}) {
    EXPECT_THROW(static_cast<void>(rows.cut(bad)), DTypeError);
  }
  for (const optim::State& bad :
       {state({}, x, elsewhere), state({}, x, x, elsewhere), state(elsewhere, x, x)}) {
    EXPECT_THROW(static_cast<void>(rows.cut(bad)), DeviceError);
  }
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
  expect_rates(optim::noam(16, 4, 4), {1, 2, 3, 4, 8 / std::sqrt(5)});
  expect_rates(optim::sum({optim::constant(2), optim::linear(4, 1, 3)}), {6, 5, 4});
  expect_rates(optim::mean({optim::constant(2), optim::linear(4, 1, 3)}), {3, 2.5, 2});
  EXPECT_THAT(message_of<ValueError>([] { optim::mean({}); }), HasSubstr("no schedules"));
}

TEST(Schedule, FollowsPyTorch) {
  const std::map<std::string, optim::Schedule> schedules{
      {"linear", optim::linear(2, 0.5, 5)},
      {"cosine", optim::cosine(2, 0.5, 7)},
      {"exponential", optim::exponential(2, 0.75)},
      {"stepped", optim::stepped(2, 0.5, 3)},
      {"product", optim::product({optim::exponential(2, 0.75), optim::stepped(1, 0.5, 3)})}};
  for (const auto& [name, schedule] : schedules) {
    Array rates = Array::filled({8});
    for (int64_t step = 0; step < 8; ++step) rates(step) = schedule(step);
    EXPECT_THAT(stored("rates." + name), IsClose(rates, tolerance(f32))) << name;
  }
}

}  // namespace
}  // namespace weft::test
