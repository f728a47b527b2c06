// Pieces, sharded parameters and the losses, on a backbone that is as small as can be.
#include <array>
#include <cmath>
#include <future>
#include <map>

#include "weft/distributed/losses.h"
#include "weft/distributed/regions.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/loss/targets.h"
#include "weft/tests/distributed/launched.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/ranks.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace distributed;
using nn::Parameter;
using nn::Unit;
using nn::Variable;
using testing::ElementsAre;
using testing::HasSubstr;
using Variables = nn::UnitRunner::Variables;

/// No count of ranks divides these sizes.
constexpr int64_t kVocabulary = 101;
constexpr int64_t kWidth = 7;

class Toy : public nn::Backbone {
 public:
  explicit Toy(Device device)
      : table(randn({kVocabulary, kWidth}, Seed{1}, device)),
        first(randn({kWidth, kWidth}, Seed{2}, device)),
        frozen(randn({kWidth, kWidth}, Seed{3}, device, f32, 0.2F), /*trainable=*/false),
        packed(Parameter::quantized(random_integers({5}, 256, Seed{4}, device, u8), "nf4")),
        unused(scalar(1, device)),
        buffer(Parameter::buffer(randn({3}, Seed{5}, device))),
        head(table),
        head_adapter(randn({kWidth, kWidth}, Seed{6}, device, f32, 0.2F)) {}

  void members(const nn::Visitor& visit) override {
    visit("table", table);
    visit("first", first);
    visit("frozen", frozen);
    visit("packed", packed);
    visit("unused", unused);
    visit("buffer", buffer);
    visit("head", head);
    visit("head_adapter", head_adapter);
  }

  nn::BackboneOutput hidden_states(const nn::BackboneInput& input, nn::UnitRunner& runner) override {
    Variables x = runner.run(Unit(Unit::Kind::embedding, table), {}, [&](const Variables& /*none*/) {
      return Variables{nn::embedding(table, input.ids)};
    });
    x = runner.run(Unit(Unit::Kind::layer, first, unused, buffer), x, [this](const Variables& in) {
      if (in_layer) in_layer(0);
      return Variables{nn::linear(in[0], first)};
    });
    x = runner.run(Unit(Unit::Kind::layer, frozen, packed), x, [this](const Variables& in) {
      if (in_layer) in_layer(1);
      return Variables{nn::linear(in[0], frozen)};
    });
    return {x[0]};
  }

  Parameter& head_weight() override { return head; }
  Unit head_unit() override { return Unit(Unit::Kind::head, head, head_adapter); }
  Tensor head_cross_entropy(const Variable& hidden, const Tensor& labels, const Tensor& scale,
                            const ops::CrossEntropyOptions& options) override {
    return nn::cross_entropy(nn::linear(hidden, head_adapter), head, labels, scale, options);
  }

  Parameter table, first, frozen, packed, unused, buffer, head, head_adapter;
  std::function<void(int layer)> in_layer;
};

/// Each is its own labels.
using Documents = std::vector<std::vector<int64_t>>;

Loss causal(const ShardedBackbone& model, const Documents& documents, const CausalOptions& options = {}) {
  std::vector<int64_t> ids;
  std::vector<int64_t> boundaries{0};
  for (const std::vector<int64_t>& document : documents) {
    ids.insert(ids.end(), document.begin(), document.end());
    boundaries.push_back(std::ssize(ids));
  }
  const Tensor tokens = integers(ids, model.device());
  return forward_packed_causal(model, tokens, tokens, {boundaries, model.device()}, options);
}

/// Dealt to at most the first two ranks, so a third is idle.
Documents share(const Documents& documents, const Communicator& data) {
  Documents own;
  for (size_t i = data.rank(); data.rank() < 2 && i < documents.size(); i += std::min(data.size(), 2))
    own.push_back(documents[i]);
  return own;
}

TEST(Ranks, AWindowsGradientsOnEveryMeshAreOneProcesss) {
  in_each_world([](const Communicator& world, Device device) {
    const std::array window{Documents{{5, 6, 7}, {8, 9}, {}}, Documents{{1}, {100, 3, 5, 0, 100}}};
    constexpr int64_t kTargets = 7;
    const ops::CrossEntropyOptions smoothed{.label_smoothing = 0.1F};
    Toy alone(device);
    nn::Tape one_pass;
    const double expected_loss =
        causal(alone, {{5, 6, 7}, {8, 9}, {100, 3, 5, 0, 100}}, {.cross_entropy = smoothed}).value();
    one_pass.backward();
    const ShardedBackbone expected(alone);

    for (int replicas = 1; replicas <= world.size(); ++replicas) {
      if (world.size() % replicas != 0) continue;
      Toy toy(device);
      const ShardedBackbone model(toy, Mesh(world, {.replicas = replicas}));
      double loss = 0;
      int64_t targets = 0;
      for (const Documents& documents : window) {
        nn::Tape tape;
        const Loss part = causal(
            model, share(documents, world),
            {.forward = {.window_total = kTargets, .recompute = targets > 0}, .cross_entropy = smoothed});
        tape.backward();
        loss += part.value();
        targets += part.global_count.to_integers()[0];
      }
      model.finish_gradients();
      EXPECT_EQ(targets, kTargets);
      EXPECT_NEAR(loss / expected_loss, 1, tolerance(f32, kVocabulary));
      for (size_t i = 0; i < model.shards().size(); ++i) {
        const Shard& shard = model.shards()[i];
        const Tensor gradient = shard.parameter.gradient().value();
        const Tensor wanted = expected.shards()[i].parameter.gradient().value();
        ASSERT_EQ(gradient.defined(), wanted.defined()) << shard.name;
        if (!gradient.defined()) continue;
        EXPECT_THAT(model.whole(shard, gradient), IsClose(wanted, tolerance(f32, kVocabulary))) << shard.name;
      }
      EXPECT_THAT(model.clip_by_global_norm(1).norm,
                  IsClose(expected.clip_by_global_norm(1).norm, tolerance(f32, kVocabulary)));
    }
  });
}

TEST(Ranks, ARankHoldsItsSliceAndOneUnitAtATime) {
  in_each_world([](const Communicator& world, Device device) {
    Toy toy(device);
    const Array packed = toy.packed.value();
    const nn::ParameterId id = toy.table.id();
    Array padded({kVocabulary * kWidth}, Array(toy.table.value()).values);
    const int64_t size = ceil_div(padded.size(0), world.size());
    padded.values.resize(padded.shape[0] = size * world.size());
    const ShardedBackbone model(toy, Mesh(world));

    EXPECT_EQ(model.shards().size(), 7);
    EXPECT_EQ(toy.head.id(), id);
    EXPECT_THAT(model.shard(id).parameter.value().reshape({size}),
                IsExactly(padded.to(device).slice(0, size * world.rank(), size * (world.rank() + 1))));
    EXPECT_EQ(model.shard(toy.packed.id()).parameter.quantization(), "nf4");
    EXPECT_EQ(model.trainable_parameters().size(), 4);
    if (world.size() == 1) return;

    const auto in_memory = [&] {
      std::string names;
      toy.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
        if (parameter.value().has_memory()) names += name + " ";
      });
      return names;
    };
    std::vector<std::string> seen;
    toy.in_layer = [&](int layer) {
      seen.push_back(in_memory());
      if (layer == 0) return;
      EXPECT_THAT(toy.packed.value(), IsExactly(packed));
    };
    nn::Tape tape;
    causal(model, {{1, 2}}, {.forward = {.recompute = true}});
    tape.backward();
    EXPECT_THAT(seen, ElementsAre("first unused buffer ", "frozen packed buffer ", "frozen packed buffer ",
                                  "first unused buffer "));
    EXPECT_EQ(in_memory(), "buffer ");
  });
}

TEST(ShardedModel, TheNextUnitsWeightsTravelWhileThisOneComputes) {
  std::promise<void> reached;
  on_ranks(2, [&](const Communicator& world) {
    Toy toy(Device::cpu());
    const ShardedBackbone model(toy, Mesh(world));
    causal(model, {{1, 2}});
    // Rank 0 gets to the second layer, with rank 1's half of it, while rank 1 is still in the first.
    toy.in_layer = [&](int layer) {
      if (world.rank() == 0 && layer == 1) reached.set_value();
      if (world.rank() == 0 || layer == 1) return;
      EXPECT_EQ(reached.get_future().wait_for(Seconds(60)), std::future_status::ready);
    };
    causal(model, {{1, 2}});
  });
}

TEST(Ranks, PaddingOfATiedTableStaysOutOfTheSoftmax) {
  in_each_world([](const Communicator& world, Device device) {
    Toy toy(device);
    ops::fill(toy.table.value(), 0);
    const Tensor tokens = integers({5, 6, 7, 8, 9, 10}, device).reshape({2, 3});
    const Tensor labels = integers({5, 6, 7, 8, -100, 10}, device).reshape({2, 3});
    const ShardedBackbone model(toy, Mesh(world));
    const Loss loss = forward_causal(model, tokens, labels);
    EXPECT_NEAR(loss.value(), std::log(101), 1e-5);
    EXPECT_THAT(loss.local_count.to_integers(), ElementsAre(3));
    EXPECT_THAT(loss.global_count.to_integers(), ElementsAre(3 * world.size()));
    EXPECT_THAT(forward_causal(model, tokens, labels, {.shift = false}).local_count.to_integers(),
                ElementsAre(5));
    EXPECT_EQ(causal(model, {}).value(), 0);
    EXPECT_THROW(forward_causal(model, tokens.slice(0, 0, 0), labels.slice(0, 0, 0)), ShapeError);
    EXPECT_THROW(forward_causal(model, tokens, labels.transposed()), ShapeError);
    EXPECT_THROW(forward_causal(model, tokens, labels.to(Device::interpreter())), DeviceError);
  });
}

TEST(Ranks, AnObjectiveIsASumOverAllRanksNormalizersNotAMeanOfMeans) {
  in_each_world([](const Communicator& world, Device device) {
    if (world.size() == 1) return;
    Toy toy(device);
    const ShardedBackbone model(toy, Mesh(world));
    const std::vector<double> own = world.rank() == 0   ? std::vector{4.0}
                                    : world.rank() == 1 ? std::vector{2.0, 2.0, 2.0}
                                                        : std::vector<double>();
    const Shape shape{std::ssize(own)};
    for (const auto& [normalizer, value, slope] : {std::array{1.0, 2.5, 0.25}, {0.0625, 40, 4}, {0, 0, 0}}) {
      ObjectiveTerms terms{Variable::tracked(Array(shape, own).to(device)),
                           Array::filled(shape, normalizer).to(device),
                           Array::filled(shape, 1).to(device, boolean)};
      nn::Tape tape;
      const Loss loss =
          forward_objective(model, integers({1, 2}, device).reshape({1, 2}), [&](const ObjectiveInput& in) {
            EXPECT_EQ(in.head.logits(in.hidden).value().shape(), (Shape{2, kVocabulary}));
            return terms;
          });
      tape.backward();
      EXPECT_EQ(loss.value(), value);
      EXPECT_THAT(loss.global_count.to_integers(), ElementsAre(4));
      EXPECT_THAT(terms.values.gradient().value(), IsExactly(Array::filled(shape, slope)));
      EXPECT_FALSE(model.shard(toy.first.id()).parameter.gradient().value().defined());
    }
  });
}

TEST(Ranks, AUnitThatOnlyOneRanksLossUsesGetsThatRanksGradient) {
  in_each_world([](const Communicator& world, Device device) {
    const auto gradient_on = [&](const Mesh& mesh) {
      Toy toy(device);
      const ShardedBackbone model(toy, mesh);
      const Shape shape{2, kWidth};
      const Objective objective = [&](const ObjectiveInput& in) {
        const bool is_used = mesh.rank() == 0;
        return ObjectiveTerms{is_used ? in.hidden : Variable(Array::filled(shape, INFINITY).to(device)),
                              Array::filled(shape, is_used ? 1 : 0).to(device),
                              Tensor::zeros(shape, boolean, device)};
      };
      nn::Tape tape;
      forward_packed_objective(model, integers({1, 2}, device), {{0, 2}, device}, objective);
      tape.backward();
      const Shard& first = model.shard(toy.first.id());
      return model.whole(first, first.parameter.gradient().value());
    };
    EXPECT_THAT(gradient_on(Mesh(world)), IsExactly(gradient_on(Mesh())));
  });
}

TEST(Ranks, ClearingDropsTheGradientsOfAPassThatWasGivenUp) {
  in_each_world([](const Communicator& world, Device device) {
    Toy toy(device);
    const ShardedBackbone model(toy, Mesh(world));
    const auto table_gradient = [&] {
      nn::Tape tape;
      causal(model, {{1, 2}});
      tape.backward();
      return model.shard(toy.table.id()).parameter.gradient().take();
    };
    const Tensor expected = table_gradient();
    {
      // The head has its gradient as soon as it has its loss.
      const nn::Tape without_backward;
      causal(model, {{3, 4}});
    }
    model.clear_gradients();
    EXPECT_THAT(table_gradient(), IsExactly(expected));
  });
}

TEST(Losses, HaveThreeKindsOfError) {
  const Tensor tokens = integers({1, 2}, Device::cpu()).reshape({1, 2});
  const auto on_two_ranks = [](const std::function<void(Toy&, const ShardedBackbone&)>& work,
                               double patience = 120) {
    on_ranks(
        2,
        [&](const Communicator& world) {
          Toy toy(Device::cpu());
          work(toy, {toy, Mesh(world)});
        },
        Seconds(patience));
  };
  const auto alone = [&](Toy& /*toy*/, const ShardedBackbone& model) {
    if (model.mesh().rank() == 0) forward_causal(model, tokens, tokens);
  };
  EXPECT_THAT(message_of<CollectiveError>([&] { on_two_ranks(alone, 0.01); }),
              HasSubstr("all-gather of table"));

  const auto refusing = [&](Toy& /*toy*/, const ShardedBackbone& model) {
    forward_objective(model, tokens,
                      [](const ObjectiveInput&) -> ObjectiveTerms { throw ValueError("no reward"); });
  };
  EXPECT_EQ(message_of<ObjectiveError>([&] { on_two_ranks(refusing); }), "the objective failed: no reward");

  const auto uneven = [&](Toy& toy, const ShardedBackbone& model) {
    toy.in_layer = [&](int layer) {
      if (layer == 0 && model.mesh().rank() == 1) copy_to(toy.first, model.mesh().world());
    };
    const nn::Tape tape;
    forward_causal(model, tokens, tokens);
  };
  EXPECT_THAT(message_of<LossError>([&] { on_two_ranks(uneven); }),
              HasSubstr("rank 0 has recorded 4 collectives for backward, and rank 1 has recorded 5"));
}

TEST(ShardedModel, ReadsCutPiecesFromASourceAndPutsThemTogether) {
  struct Holder : nn::Module {
    void members(const nn::Visitor& visit) override {
      visit("rows", rows);
      visit("columns", columns);
    }
    Parameter rows{Tensor::unbacked({4, 10, 5}, f32, Device::cpu())};
    Parameter columns{Tensor::unbacked({4, 10, 5}, f32, Device::cpu())};
  };
  const Tensor whole = randn({4, 10, 5}, Seed{1}, Device::cpu());
  const Cut experts = Cut::evenly(Axis::expert, 2, 0, {4});
  const std::map<std::string, Distribution> plan{
      {"rows", {.cuts = {Cut::evenly(Axis::tensor, 2, 1, {4, 6}), experts}}},
      {"columns", {.cuts = {Cut::evenly(Axis::tensor, 2, 2, {5})}, .fully_sharded = false}}};
  const ShardingOptions options{
      .source =
          [&](const std::string& /*name*/, const Tensor& out, int64_t offset) {
            out.upload(whole.reshape({-1}).slice(0, offset, offset + out.elements()).to_bytes());
          },
      .plan = [&](const std::string& name, const Parameter&) { return plan.at(name); }};
  on_ranks(8, [&](const Communicator& world) {
    Holder holder;
    const ShardedModel model(holder, Mesh(world, {.experts = 2, .tensors = 2}), options);
    EXPECT_EQ(holder.rows.value().shape(), (Shape{2, 5, 5}));
    EXPECT_EQ(holder.columns.value().shape(), (Shape{4, 10, 3}));
    for (const Shard& shard : model.shards()) {
      EXPECT_THAT(shard.parameter.value(), IsExactly(shard.piece.cut_from(whole)));
      EXPECT_THAT(model.whole(shard, shard.parameter.value()), IsExactly(whole));
      int64_t counted = 0;
      if (shard.piece.is_first_copy())
        shard.piece.for_each_run([&](const Piece::Run& run) { counted += run.count; });
      EXPECT_EQ(world.sum(counted, "elements"), whole.elements());
    }
  });
  EXPECT_THAT(message_of<ShapeError>([] { Cut::evenly(Axis::tensor, 4, 0, {6, 4}); }),
              HasSubstr("4 ranks cannot divide 6"));
  EXPECT_THROW(Piece({5}, {.cuts = {experts}}, {.experts = 2}), ShapeError);
}

TEST_P(EveryBackend, TargetsAreShiftedWithinDocumentsAndCounted) {
  const ops::PackedLayout layout({0, 3, 3, 5}, device());
  const Tensor targets = ops::shift_labels(integers({5, 6, 7, 8, 9}, device()), layout.positions(), -100);
  EXPECT_THAT(targets.to_integers(), ElementsAre(6, 7, -100, 9, -100));
  EXPECT_THAT(ops::count_other_than(targets, -100).to_integers(), ElementsAre(3));
  const Tensor many = ops::count_other_than(integers(std::vector<int64_t>(2048 + 512, 0), device()), -100);
  EXPECT_THAT(many.to_integers(), ElementsAre(2560));
  EXPECT_THAT(ops::reciprocal_or_zero(many), IsClose(Array({}, {1.0 / 2560}), tolerance(f32)));
  EXPECT_THAT(ops::reciprocal_or_zero(scalar(0, device())), IsExactly(Array({}, {0})));
}

}  // namespace
}  // namespace weft::test
