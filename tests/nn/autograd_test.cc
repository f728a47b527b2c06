// The tape, parameters and modules.
#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/nn/module.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using nn::Parameter;
using nn::Tape;
using nn::Variable;
using testing::ElementsAre;
using testing::HasSubstr;

struct Aliases : nn::Module {
  explicit Aliases(const Tensor& value)
      : first(value), alias(first), frozen_alias(first.frozen_alias()), frozen(value, /*trainable=*/false) {}

  void members(const nn::Visitor& visit) override {
    visit("first", first);
    visit("alias", alias);
    visit("frozen_alias", frozen_alias);
    visit("frozen", frozen);
  }

  Parameter first;
  Parameter alias;
  Parameter frozen_alias;
  Parameter frozen;
};

/// Differentiates the sum of x·weightᵀ over the module's weights, at x = [1,1].
void differentiate_sum(nn::Module& module, Device device, DType dtype) {
  Tape tape;
  const Variable x(row(1, 1).to(device, dtype));
  module.for_each_parameter([&](const std::string& /*name*/, const Parameter& weight) {
    nn::linear(x, weight).gradient().add(Array::filled({1, 1}, 1).to(device, dtype));
  });
  tape.backward();
}

TEST_P(EveryBackend, TiedGradientsAddInF32AndSurviveACast) {
  Aliases module(row(1, 1).to(device()));
  const Parameter original = module.first;
  module.map_parameters([](const std::string& /*name*/, const Parameter& parameter) {
    return parameter.with_value(ops::cast(parameter.value(), bf16));
  });
  differentiate_sum(module, device(), bf16);

  EXPECT_EQ(module.first.id(), original.id());
  EXPECT_EQ(module.frozen_alias.id(), original.id());
  EXPECT_NE(module.frozen.id(), original.id());
  EXPECT_EQ(module.first.value().data(), module.alias.value().data());
  EXPECT_EQ(module.first.gradient().value().dtype(), f32);
  EXPECT_THAT(module.first.gradient().value(), IsExactly(row(2, 2)));
  EXPECT_THAT(module.alias.gradient().value(), IsExactly(row(2, 2)));
  EXPECT_FALSE(module.frozen_alias.gradient().value().defined());
  EXPECT_FALSE(module.frozen.gradient().value().defined());
  EXPECT_FALSE(original.gradient().value().defined());
  EXPECT_EQ(module.trainable_parameters().size(), 1);
}

TEST_P(EveryBackend, GradientsAddOverTapesUntilTheyAreTaken) {
  Aliases module(row(1, 3).to(device(), bf16));
  differentiate_sum(module, device(), bf16);
  differentiate_sum(module, device(), bf16);
  EXPECT_THAT(module.first.gradient().take(), IsExactly(row(4, 4)));
  EXPECT_FALSE(module.alias.gradient().value().defined());
  differentiate_sum(module, device(), bf16);
  EXPECT_THAT(module.first.gradient().value(), IsExactly(row(2, 2)));
}

TEST(Parameter, AFrozenAliasKeepsItsValueWhenTheOriginalIsUpdated) {
  const Aliases module(row(1, 3).to(Device::interpreter()));
  ops::fill(module.first.value(), 7);
  EXPECT_THAT(module.alias.value(), IsExactly(row(7, 7)));
  EXPECT_THAT(module.frozen_alias.value(), IsExactly(row(1, 3)));
}

TEST(Parameter, OnlyFloatsAreTrainable) {
  const Tensor table = integers({1, 2}, Device::interpreter());
  EXPECT_THAT(message_of<DTypeError>([&] { return Parameter(table); }), HasSubstr("is i32"));
  EXPECT_FALSE(Parameter(table, /*trainable=*/false).trainable());
}

TEST(Module, NamesAreDotted) {
  struct Outer : nn::Module {
    void members(const nn::Visitor& visit) override { visit("inner", inner); }
    Aliases inner{row(1, 1).to(Device::interpreter())};
  };
  std::vector<std::string> names;
  Outer().for_each_parameter(
      [&](const std::string& name, const Parameter& /*parameter*/) { names.push_back(name); });
  EXPECT_THAT(names, ElementsAre("inner.first", "inner.alias", "inner.frozen_alias", "inner.frozen"));
}

TEST(Module, AVisitorOwnsItsFunctionAndInnerModulesShareItsState) {
  Aliases module(row(1, 1).to(Device::interpreter()));
  std::vector<int> numbers;
  const nn::Visitor visit(
      [&numbers, count = 0](const std::string& /*name*/, const Parameter& /*parameter*/) mutable {
        numbers.push_back(count++);
      });
  visit("inner", module);
  visit("last", module.first);
  EXPECT_THAT(numbers, ElementsAre(0, 1, 2, 3, 4));
}

TEST_P(EveryBackend, LinearInF32KeepsWhatBf16WouldRoundAway) {
  const Variable x = Variable::tracked(row(1, 0x1p-10).to(device(), bf16));
  const Parameter weight(Array({2, 2}, {1, 1, 1, 2}).to(device(), bf16));
  EXPECT_THAT(nn::linear(x, weight).value(), IsExactly(row(1, 1)));

  Tape tape;
  const Variable y = nn::linear_in_f32(x, weight);
  EXPECT_THAT(y.value(), IsExactly(row(1 + 0x1p-10, 1 + 0x1p-9)));
  y.gradient().add(row(1, 2).to(device()));
  tape.backward();
  EXPECT_THAT(x.gradient().value(), IsExactly(row(3, 5)));
  EXPECT_THAT(weight.gradient().value(), IsExactly(Array({2, 2}, {1, 0x1p-10, 2, 0x1p-9})));
}

TEST(Gradient, ASharedContributionIsNotOverwritten) {
  const Device device = Device::interpreter();
  const Tensor shared = row(1, 2).to(device);
  const nn::Gradient left(shared, f32);
  const nn::Gradient right(shared, f32);
  left.add_shared(shared);
  right.add_shared(shared);
  EXPECT_EQ(left.value().data(), shared.data());

  left.add(row(10, 20).to(device));
  EXPECT_THAT(left.value(), IsExactly(row(11, 22)));
  EXPECT_THAT(right.value(), IsExactly(row(1, 2)));
  EXPECT_THAT(message_of<ShapeError>([&] { left.add(shared.transposed()); }), HasSubstr("[2, 1]"));
}

TEST(Tape, FreesWhatItSavedAsBackwardPassesIt) {
  const Device device = Device::interpreter();
  const Parameter weight(randn({16, 16}, Seed{1}, device));
  const Tensor x = randn({64, 16}, Seed{2}, device);
  const auto four_layers = [&] {
    Variable y(x);
    for (int layer = 0; layer < 4; ++layer) y = nn::linear(y, weight);
    return y.gradient();
  };
  const size_t before = device.memory_use().allocated;
  const auto grown = [&] { return device.memory_use().allocated - before; };

  EXPECT_FALSE(four_layers().wanted());
  EXPECT_EQ(grown(), 0);

  Tape tape;
  size_t at_the_first_step = 0;
  Tape::record([&] { at_the_first_step = grown(); });
  const nn::Gradient dy = four_layers();
  EXPECT_EQ(grown(), 3 * x.bytes());  // The inputs of the last three layers.
  dy.add_shared(x);
  tape.backward();
  EXPECT_EQ(at_the_first_step, weight.value().bytes());
}

TEST(Tape, ABranchThatNoLossUsesGivesNoGradient) {
  const Device device = Device::interpreter();
  const Parameter weight(row(1, 1).to(device));
  Tape tape;
  EXPECT_TRUE(nn::linear(Variable(row(1, 1).to(device)), weight).gradient().wanted());
  tape.backward();
  EXPECT_FALSE(weight.gradient().value().defined());
}

}  // namespace
}  // namespace weft::test
