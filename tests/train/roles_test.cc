// What parameters declare of themselves, and what the optimizer makes of it.
#include <array>
#include <map>
#include <string>

#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/train/cli/optimizer_flags.h"

namespace weft::test {
namespace {

using nn::Role;

std::map<std::string, nn::Parameter> parameters_by_name(nn::Module& model) {
  std::map<std::string, nn::Parameter> all;
  model.for_each_parameter([&](const std::string& name, const nn::Parameter& held) { all[name] = held; });
  return all;
}

/// The first element after one step from ones, with a zero gradient. Only decay moves it.
float after_decay(optim::Optimizer& optimizer, const nn::Parameter& parameter) {
  const Tensor& value = parameter.value();
  ops::fill(value, 1);
  parameter.gradient().add(Tensor::zeros(value.shape(), f32, value.device()));
  optimizer.step(std::array{parameter}, /*learning_rate=*/1);
  return value.to_floats().front();
}

TEST(Roles, EveryParameterDeclaresOneAndKeepsItWhenAdapted) {
  train::ModelSource source = train::ModelSource::open(test_data("deepseek_v4"));
  source.adapt({.experts = {{ops::Scheme::nf4, 64}}, .lora = nn::LoraOptions{.rank = 2, .dropout = 0.1}});
  const auto all = parameters_by_name(*source.config->build({Device::interpreter()}));
  for (const auto& [name, parameter] : all) EXPECT_NE(parameter.role(), Role::undeclared) << name;
  const std::map<std::string, Role> expected{{"embedding", Role::embedding},
                                             {"head", Role::head},
                                             {"final_norm", Role::norm},
                                             {"blocks.0.expert_table", Role::table},
                                             {"blocks.0.mixture.router", Role::router},
                                             {"blocks.0.attention.sink", Role::bias},
                                             {"blocks.0.attention.keys.weight", Role::matrix},
                                             {"blocks.0.attention.keys.keys_adapter.a", Role::adapter},
                                             {"blocks.0.mixture.experts.down.codes", Role::matrix}};
  for (const auto& [name, role] : expected) EXPECT_EQ(all.at(name).role(), role) << name;
}

TEST(Roles, ThePositionBiasIsNeitherDecayedNorOrthogonalized) {
  const auto model = train::ModelSource::open(test_data("hybrid-v1")).load({Device::interpreter(), f32});
  const auto all = parameters_by_name(*model);
  const nn::Parameter& bias = all.at("blocks.0.attention.compressor.position_bias");
  const nn::Parameter& matrix = all.at("blocks.0.attention.compressor.values.weight");
  for (const std::string name : {"adamw", "muon"}) {
    optim::Optimizer optimizer(train::make_rule({.optimizer = name}, *model));
    EXPECT_EQ(after_decay(optimizer, bias), 1) << name;
    EXPECT_FLOAT_EQ(after_decay(optimizer, matrix), 0.9F) << name;
    // Muon keeps no second moment.
    EXPECT_TRUE(optimizer.states().at(bias.id()).moments->second.defined()) << name;
    EXPECT_EQ(optimizer.states().at(matrix.id()).moments->second.defined(), name == "adamw");
  }
}

TEST(Roles, AParameterThatDeclaresNoneDecaysByItsRank) {
  optim::Optimizer optimizer(optim::adamw(train::kUsualAdam));
  const auto of_shape = [](const Shape& shape) {
    return nn::Parameter(Tensor::zeros(shape, f32, Device::interpreter()));
  };
  EXPECT_EQ(after_decay(optimizer, of_shape({4})), 1);
  EXPECT_FLOAT_EQ(after_decay(optimizer, of_shape({2, 2})), 0.9F);
  EXPECT_EQ(after_decay(optimizer, of_shape({2, 2}).with_role(Role::bias)), 1);
}

}  // namespace
}  // namespace weft::test
