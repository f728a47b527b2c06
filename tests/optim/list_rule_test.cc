// The built-in rules take all of a step's parameters at once.
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "weft/jit/runtime/profile.h"
#include "weft/optim/clip.h"
#include "weft/optim/master.h"
#include "weft/optim/muon.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using Parameters = std::vector<nn::Parameter>;
using Specs = std::vector<std::pair<Shape, DType>>;

Parameters random_parameters(const Specs& specs, Device device) {
  Parameters parameters;
  uint32_t seed = 0;
  for (const auto& [shape, dtype] : specs) parameters.emplace_back(randn(shape, Seed{++seed}, device, dtype));
  return parameters;
}

/// Parameter 1 misses the first step, so that the step counts differ.
void take_steps(const optim::Rule& rule, const Parameters& parameters, uint32_t steps) {
  optim::Optimizer optimizer(rule);
  for (uint32_t step = 0; step < steps; ++step) {
    for (uint32_t i = 0; i < parameters.size(); ++i) {
      const Tensor& value = parameters[i].value();
      if (step > 0 || i != 1)
        parameters[i].gradient().add(randn(value.shape(), Seed{100 * step + i}, value.device()));
    }
    optimizer.step(parameters, 0.125, optim::clip_by_global_norm(parameters, 1));
  }
}

void expect_as_one_by_one(const optim::Rule& rule, const Specs& specs, Device device) {
  const Parameters together = random_parameters(specs, device);
  const Parameters alone = random_parameters(specs, device);
  take_steps(rule, together, 2);
  take_steps([&](optim::Update update, optim::State& state) { rule(std::move(update), state); }, alone, 2);
  for (size_t i = 0; i < specs.size(); ++i)
    EXPECT_THAT(together[i].value(), IsExactly(alone[i].value())) << i;
}

TEST_P(EveryBackend, AdamWGivesEachParameterOfAListWhatItWouldGetAlone) {
  expect_as_one_by_one(optim::with_masters(optim::adamw({.weight_decay = 0.5F, .decay_vectors = false})),
                       {{{40, 64}, bf16},
                        {{3, 8}, bf16},
                        {{64}, bf16},
                        {{0}, bf16},
                        {{5, 7}, bf16},
                        {{9}, f32},
                        {{11, 3}, f32}},
                       device());
}

TEST_P(EveryBackend, MuonGivesEachMatrixOfABatchWhatItWouldGetAlone) {
  expect_as_one_by_one(optim::with_masters(optim::muon({.stacks = true})),
                       {{{2, 8, 16}, bf16}, {{8, 16}, bf16}, {{2, 8, 16}, bf16}, {{8, 16}, bf16}}, device());
}

TEST(ListRules, AStepHasOneLaunchForTheNormAndOneForAdamW) {
  const Parameters parameters = random_parameters(
      {{{40, 64}, bf16}, {{3, 8}, bf16}, {{64}, bf16}, {{8, 8}, bf16}}, Device::interpreter());
  const Profile profile;
  take_steps(optim::with_masters(optim::adamw({.decay_vectors = false})), parameters, 3);
  for (const std::string kernel : {"adam_kernel", "sum_squares_kernel"}) {
    int64_t launches = 0;
    for (const Profile::Row& row : profile.rows()) launches += row.kernel == kernel ? row.launches : 0;
    EXPECT_EQ(launches, 3) << kernel;
  }
}

TEST(ListRules, ARuleOfTheUserSeesTheResultOfTheRuleThatItWraps) {
  const Parameters parameters =
      random_parameters({{{4}, f32}, {{4}, f32}, {{4}, f32}}, Device::interpreter());
  std::vector<Array> seen;
  const optim::Rule watched = [&, adamw = optim::adamw()](const optim::Update& update, optim::State& state) {
    adamw(update, state);
    seen.emplace_back(update.weights.values);
  };
  take_steps(optim::with_masters(watched), parameters, 1);
  ASSERT_EQ(seen.size(), 2U);
  EXPECT_THAT(parameters[0].value(), IsExactly(seen[0]));
  EXPECT_THAT(parameters[2].value(), IsExactly(seen[1]));
}

}  // namespace
}  // namespace weft::test
