// DPO against PyTorch: see tests/data/make_dpo.py.
#include "weft/train/dpo.h"

#include <cmath>
#include <filesystem>
#include <map>

#include "weft/distributed/model_plan.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/tests/distributed/launched.h"
#include "weft/tests/support/named_arrays.h"
#include "weft/tests/support/ranks.h"
#include "weft/tests/train/program.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::test {
namespace {

using distributed::Communicator;
using distributed::MeshShape;

/// The stored pairs in three sequences, so that four ranks leave one idle.
train::Batch preference_batch() {
  train::Batch batch;
  std::istringstream lines(nn::read_text(test_data("dpo") / "pairs.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const nn::Json pair = nn::Json::parse(line, "a pair");
    for (const char* answer : {"chosen_ids", "rejected_ids"}) {
      for (const nn::Json& id : pair["prompt_ids"].items()) {
        batch.ids.push_back(id.integer());
        batch.labels.push_back(train::kIgnored);
      }
      for (const nn::Json& id : pair[answer].items()) {
        batch.labels.back() = id.integer();
        batch.ids.push_back(id.integer());
        batch.labels.push_back(train::kIgnored);
      }
      batch.documents.push_back(batch.tokens());
    }
  }
  batch.rows = {0, batch.documents[4], batch.documents[6], batch.tokens()};
  return batch;
}

/// Element i of each adapter's A is sin(i) / 8.
nn::WeightSource with_known_adapters(const nn::WeightSource& others) {
  return [others](const std::string& name, const Tensor& out, int64_t offset) {
    if (!name.ends_with("adapter.a")) return others(name, out, offset);
    std::vector<float> values;
    for (int64_t i = offset; i < offset + out.elements(); ++i)
      values.push_back(std::sin(static_cast<float>(i)) / 8);
    ops::copy(Tensor::from_floats(values, out.shape(), f32, out.device()), out);
  };
}

/// Adam divides by the gradients' own sizes, so the error of later steps is that of a gradient norm.
void expect_figure(double actual, const nn::Json& step, const std::string& name) {
  const double wanted = step[name].number();
  EXPECT_NEAR(actual, wanted, 5 * kF32Error * std::max(std::abs(wanted), 0.1)) << name;
}

void expect_pytorch_steps(const std::string& kind, const distributed::Mesh& mesh, Device device,
                          int64_t micro_batch) {
  SCOPED_TRACE(kind + " on " + to_string(mesh.shape()));
  train::ModelSource source = train::ModelSource::open(test_data("qwen3_moe"));
  if (kind == "adapters") source.adapt({.lora = nn::LoraOptions{.rank = 4}, .targets = {"attention"}});
  const nn::WeightSource weights = with_known_adapters(source.weights());
  const auto model = source.config->build({device, f32});
  const auto twin = source.config->build({device, f32});
  const distributed::ShardedBackbone policy = shard_model(*model, mesh, weights);
  const distributed::ShardedBackbone reference = shard_reference(*twin, policy, weights);
  for (size_t i = 0; i < policy.shards().size(); ++i) {
    const auto& [name, parameter, piece] = policy.shards()[i];
    EXPECT_EQ(parameter.value().data() != reference.shards()[i].parameter.value().data(),
              parameter.trainable())
        << name;
  }

  train::Trainer trainer(policy, {.rule = optim::adamw({.beta2 = 0.95F, .weight_decay = 0}),
                                  .routers = {.balance_weight = 0},
                                  .micro_batch = micro_batch,
                                  .recompute = mesh.shape().shards > 1,
                                  .objective = train::dpo_objective(reference)});
  const nn::Json expected = nn::Json::read(test_data("dpo") / "expected.json");
  for (const nn::Json& step : expected[kind].items()) {
    const train::StepResult result = trainer.step(preference_batch(), 1e-3).wait();
    expect_figure(result.loss, step, "loss");
    expect_figure(result.gradient_norm, step, "grad_norm");
    EXPECT_EQ(result.metrics.size(), 4U);
    for (const auto& [name, value] : result.metrics) expect_figure(value, step, name);
  }
}

TEST(Dpo, FollowsPyTorchOnEveryMesh) {
  for (const char* kind : {"full", "adapters"}) {
    for (const MeshShape& shape : {MeshShape{}, {.shards = 4}, {.replicas = 2, .experts = 2, .tensors = 2}}) {
      on_ranks(shape.ranks(), [&](const Communicator& world) {
        expect_pytorch_steps(kind, distributed::Mesh(world, shape), Device::cpu(), /*micro_batch=*/0);
      });
    }
  }
}

TEST(Ranks, FollowPyTorchInDpoWithMicroBatches) {
  in_each_world([](const Communicator& world, Device device) {
    const distributed::Mesh mesh(world, {.tensors = world.size() % 2 == 0 ? 2 : 1});
    for (const char* kind : {"full", "adapters"}) expect_pytorch_steps(kind, mesh, device, /*micro_batch=*/1);
  });
}

TEST(Dpo, RefusesASequenceThatSplitsAPair) {
  const auto model = train::ModelSource::open(test_data("qwen3_moe")).load({Device::cpu(), f32});
  train::Batch batch = preference_batch();
  EXPECT_EQ(train::dpo_objective(*model).count(batch), 5);
  batch.rows[1] = batch.documents[3];
  EXPECT_THROW(train::dpo_objective(*model).count(batch), ShapeError);
}

class DpoProgram : public Program {
 protected:
  [[nodiscard]] Outcome train_dpo(const Words& more) const {
    Words words{"--objective", "dpo", "--data", pairs_, "--seq", "40", "--batch", "5", "--lr", "1e-3"};
    words.insert(words.end(),
                 {"--schedule", "constant", "--warmup", "0", "--weight-decay", "0", "--aux-loss", "0"});
    words.insert(words.end(), more.begin(), more.end());
    return run("train", words);
  }

  nn::Path pairs_ = test_data("dpo") / "pairs.jsonl";
};

TEST_F(DpoProgram, KeepsItsReferenceWhenResumedAndEvaluatesPairs) {
  succeed(train_dpo({"--eval-data", pairs_}));
  succeed(weft({"train", "--resume", "--out", out_, "--steps", "4"}));
  const nn::Json expected = nn::Json::read(test_data("dpo") / "expected.json");
  const std::vector<nn::Json> steps = expected["full"].items();
  for (const std::string name : {"loss", "reward_accuracy", "reward_margin"}) {
    ASSERT_EQ(logged(name).size(), steps.size());
    for (size_t step = 0; step < steps.size(); ++step) expect_figure(logged(name)[step], steps[step], name);
    // After the second update, the model is as the third step finds it.
    expect_figure(logged("eval_" + name)[1], steps[2], name);
  }
}

TEST_F(DpoProgram, TakesTrainedAdaptersAsPartOfTheReference) {
  succeed(run("train", {"--out", folder_ / "first", "--lora-rank", "4", "--warmup", "0", "--lr", "0.1"}));
  succeed(train_dpo({"--model", folder_ / "first" / "model"}));
  EXPECT_THAT(logged("reward_margin"), testing::ElementsAre(0, testing::Gt(0)));
}

TEST_F(DpoProgram, DoesNotResumeAgainstOtherWeights) {
  succeed(run("train", {"--out", folder_ / "first"}));
  succeed(run("train", {"--out", folder_ / "second", "--steps", "1"}));
  succeed(train_dpo({"--model", folder_ / "first" / "model"}));
  std::filesystem::copy_file(folder_ / "second" / "model" / "model.safetensors",
                             folder_ / "first" / "model" / "model.safetensors",
                             std::filesystem::copy_options::overwrite_existing);
  expect_mistake(weft({"train", "--resume", "--out", out_, "--steps", "4"}), "DPO's reference");
}

TEST_F(DpoProgram, RefusesFlagsThatDoNotApplyAndPlansForTheReference) {
  expect_mistake(run("train", {"--dpo-beta", "0.2"}), "--dpo-beta needs --objective dpo");
  expect_mistake(train_dpo({"--label-smoothing", "0.1"}), "--label-smoothing needs");
  const auto planned_weights = [&](const char* objective) {
    const std::string plan = succeed(weft(
        {"plan", "--model", model_, "--device", "cpu", "--seq", "16", "--objective", objective, "--json"}));
    return nn::Json::parse(plan, "the plan")["weights_bytes"].integer();
  };
  EXPECT_EQ(planned_weights("dpo"), 2 * planned_weights("cross-entropy"));
}

}  // namespace
}  // namespace weft::test
