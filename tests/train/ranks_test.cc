// Whole models on several ranks.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <sstream>
#include <thread>

#include "weft/distributed/launch/launcher.h"
#include "weft/jit/runtime/environment.h"
#include "weft/jit/tune/results.h"
#include "weft/nn/models/pretrained.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/distributed/launched.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/named_arrays.h"
#include "weft/train/cli/setup.h"
#include "weft/train/evaluate.h"

namespace weft::test {
namespace {

using distributed::Communicator;
using distributed::MeshShape;

/// A model as the program loads it.
struct Loaded {
  Loaded(const std::string& name, const Communicator& world, Device device, const MeshShape& mesh = {})
      : setup({.name = name, .device = device.info().id, .dtype = "f32", .seq = 80, .mesh = mesh},
              {.results = notes, .notes = notes, .world = world}),
        loaded(setup.load()) {}

  /// Named as in a Hugging Face checkpoint.
  [[nodiscard]] std::vector<nn::NamedTensor> whole_gradients() const {
    const auto gather = [&](const nn::Parameter& parameter) {
      const distributed::Shard& shard = loaded.sharded.shard(parameter.id());
      const Tensor gradient = shard.parameter.gradient().value();
      return gradient.defined() ? loaded.sharded.whole(shard, gradient) : gradient;
    };
    return nn::checkpoint_tensors(loaded.model->config().weights(), nn::parameters_of(*loaded.model, gather));
  }

  std::ostringstream notes;
  train::Setup setup;
  train::LoadedModel loaded;
};

void expect_agreement(const nn::Path& folder, const Communicator& world, Device device,
                      const MeshShape& mesh) {
  Loaded model(folder, world, device, mesh);
  SCOPED_TRACE(folder.filename().string() + " on " + to_string(model.setup.mesh().shape()));
  const nn::Json expected = nn::Json::read(folder / "expected.json");
  const train::PackedRows rows = model.setup.read({.files = {folder / "batch.jsonl"}});
  const train::Evaluation evaluation = train::evaluate(model.loaded.sharded, rows, /*micro_batch=*/1);
  EXPECT_EQ(evaluation.targets, expected["tokens"].integer());
  EXPECT_NEAR(evaluation.loss / expected["loss"].number(), 1, kF32Error);

  std::vector<int64_t> all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  train::Batch batch = rows.batch(all);
  // So every rank has a row, and some are out of rows before the others.
  batch.rows = batch.documents;
  train::Trainer trainer(model.loaded.sharded, {.rule = optim::adamw({.beta2 = 0.95F, .weight_decay = 0}),
                                                .routers = {.balance_weight = 0},
                                                .micro_batch = 1,
                                                .recompute = world.size() == 2});
  static_cast<void>(trainer.compute_gradients(batch));
  const nn::SafetensorsFile gradients(folder / "gradients.safetensors");
  const std::vector<nn::NamedTensor> computed = model.whole_gradients();
  EXPECT_EQ(computed.size(), gradients.entries().size());
  for (const auto& [name, tensor] : computed) {
    const Array wanted = gradients.load(name, Device::interpreter());
    const Array error = Array(tensor) + -1 * wanted;
    EXPECT_LE(std::sqrt(inner(error, error)), kF32Error * std::sqrt(inner(wanted, wanted))) << name;
  }
  for (const size_t step : {0, 1}) {
    const train::StepResult result = trainer.step(batch, 1e-3).wait();
    const nn::Json wanted = expected["steps"].items()[step];
    EXPECT_NEAR(result.loss / wanted["loss"].number(), 1, kF32Error);
    EXPECT_NEAR(result.gradient_norm / wanted["grad_norm"].number(), 1, 5 * kF32Error);
  }
}

void expect_agreement_on_each_mesh(const std::vector<std::string>& families) {
  const std::vector<MeshShape> meshes{
      {}, {.replicas = 2}, {.tensors = 2}, {.experts = 2}, {.experts = 4}, {.experts = 2, .tensors = 2}};
  in_each_world([&](const Communicator& world, Device device) {
    if (world.size() == 1) return;
    for (const std::string& family : families) {
      for (const MeshShape& mesh : meshes) {
        if (world.size() % mesh.ranks() == 0) expect_agreement(test_data(family), world, device, mesh);
      }
    }
  });
}

TEST(Ranks, Qwen3AgreesWithTransformersOnEachMesh) { expect_agreement_on_each_mesh({"qwen3_moe"}); }

TEST(Ranks, LatentAttentionAndSinksAgreeWithTransformersOnEachMesh) {
  expect_agreement_on_each_mesh({"deepseek_v3", "gpt_oss"});
}

TEST(Ranks, TheDeltaRuleAgreesWithTransformersOnEachMesh) {
  expect_agreement_on_each_mesh({"qwen3_next", "qwen3_5_moe_text"});
}

TEST(Ranks, OtherFamiliesAgreeWithTransformersOnEachMesh) {
  expect_agreement_on_each_mesh({"olmoe", "mixtral", "granitemoe", "glm4_moe"});
}

// A router of zeros sends every token to the first experts, and a batch of one sequence leaves ranks idle.
TEST(Ranks, EqualOneProcessWithIdleRanksAndAllTokensOnOneRanksExperts) {
  in_each_world([](const Communicator& world, Device device) {
    const auto gradients_on = [&](const Communicator& ranks, const MeshShape& mesh, double capacity) {
      const Loaded model(test_data("mixtral"), ranks, device, mesh);
      for (const distributed::Shard& shard : model.loaded.sharded.shards()) {
        if (shard.name.ends_with("router")) ops::fill(shard.parameter.value(), 0);
      }
      train::Trainer trainer(model.loaded.sharded, {.expert_capacity = capacity});
      const train::StepResult result = trainer.compute_gradients(train::random_batch(1, 50, 32, 1)).wait();
      EXPECT_THAT(result.routers.expert_loads.front(), testing::ElementsAre(50, 50, 0, 0));
      Arrays arrays;
      for (const auto& [name, tensor] : model.whole_gradients()) arrays.emplace(name, tensor);
      return arrays;
    };
    const Arrays alone = gradients_on({}, {}, 0);
    for (const MeshShape& mesh : std::vector<MeshShape>{{.experts = 2}, {.experts = 2, .tensors = 2}}) {
      if (world.size() % mesh.ranks() != 0) continue;
      for (const double capacity : {0.0, 0.25})
        expect_each_close(gradients_on(world, mesh, capacity), alone, kF32Error);
    }
  });
}

// These need ranks that are processes.

TEST(Ranks, HoldTheirShareOfWeightsGradientsAndOptimizerState) {
  if (!distributed::find_launcher()) GTEST_SKIP() << "needs mpirun";
  in_each_world([](const Communicator& world, Device device) {
    const auto bytes_on = [&](const Communicator& ranks) {
      const size_t before = device.memory_use().allocated;
      const Loaded model("moe-tiny", ranks, device);
      train::Trainer trainer(model.loaded.sharded, {});
      const train::Batch batch = train::random_batch(/*rows=*/1, /*seq=*/8, /*vocabulary=*/256, /*seed=*/0);
      static_cast<void>(trainer.step(batch, 1e-3));
      static_cast<void>(trainer.compute_gradients(batch));
      return static_cast<double>(device.memory_use().allocated - before);
    };
    const double share = bytes_on(world) / bytes_on(Communicator());
    if (world.rank() == 0)
      std::printf("Each of %d ranks holds %.4f of one process's state\n", world.size(), share);
    EXPECT_LE(share, 1.2 / world.size());
  });
}

TEST(Ranks, DivideTheProcessorsAndUseTheFirstsTuningWinners) {
  if (!distributed::find_launcher()) GTEST_SKIP() << "needs mpirun";
  in_each_world([](const Communicator& world, Device /*device*/) {
    EXPECT_THAT(world.all_gather(tune::export_results(), "winners"), testing::Each(tune::export_results()));
    if (!jit::environment("WEFT_CPU_THREADS").empty()) return;
    EXPECT_LE(world.sum(Device::cpu().info().processors, "threads"),
              std::max<int64_t>(std::thread::hardware_concurrency(), world.size()));
  });
}

}  // namespace
}  // namespace weft::test
