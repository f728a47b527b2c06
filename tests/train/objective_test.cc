// Objectives other than the default.
#include "weft/train/objective.h"

#include "weft/distributed/model_plan.h"
#include "weft/nn/math.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/named_arrays.h"
#include "weft/tests/support/ranks.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::test {
namespace {

using distributed::MeshShape;

struct StepAndGradients {
  train::StepResult result;
  Arrays gradients;
};

/// Three sequences, so that four ranks leave one idle, with some tokens that have no target.
StepAndGradients gradients_on(const distributed::Mesh& mesh, const train::ModelSource& source,
                              const train::TrainerOptions& options) {
  const auto model = source.config->build({Device::cpu(), f32});
  // New adapters would start at zero, and so hide their terms.
  const auto weights = [stored = source.weights()](const std::string& name, const Tensor& out,
                                                   int64_t offset) {
    name.ends_with("adapter.b") ? ops::fill_normal(out, {.deviation = 0.1F, .offset = offset})
                                : stored(name, out, offset);
  };
  const distributed::ShardedBackbone sharded = shard_model(*model, mesh, weights);
  train::Batch batch = train::random_batch(3, 11, 32, 1);
  batch.labels[0] = batch.labels[1] = batch.labels[20] = train::kIgnored;
  StepAndGradients step{train::Trainer(sharded, options).compute_gradients(batch).wait()};
  for (const distributed::Shard& shard : sharded.shards()) {
    if (shard.parameter.trainable())
      step.gradients.emplace(shard.name, sharded.whole(shard, shard.parameter.gradient().value()));
  }
  return step;
}

/// Cross entropy, by way of each document's sum.
train::LossTerms negative_log_likelihood(const nn::Variable& log_probs, const train::MicroBatch& micro) {
  const nn::Variable documents = nn::segment_sum(log_probs, micro.layout.boundaries());
  return {nn::scale(documents, -1), {{"log_prob", log_probs.value()}, {"again", documents.value()}}};
}

void expect_cross_entropy_on(const std::vector<MeshShape>& meshes, const train::ModelSource& source) {
  const StepAndGradients fused = gradients_on(distributed::Mesh(), source, {});
  EXPECT_THAT(fused.result.metrics, testing::IsEmpty());
  for (const MeshShape& shape : meshes) {
    on_ranks(shape.ranks(), [&](const distributed::Communicator& world) {
      SCOPED_TRACE(to_string(shape));
      const auto [result, gradients] =
          gradients_on(distributed::Mesh(world, shape), source,
                       {.micro_batch = 1,
                        .recompute = shape.shards > 1,
                        .objective = train::log_prob_objective(negative_log_likelihood)});
      const double loss = fused.result.loss;
      const auto is_metric = [&](const char* name) {
        return testing::FieldsAre(name, testing::DoubleNear(-loss, kF32Error * loss));
      };
      EXPECT_NEAR(result.loss, loss, kF32Error * loss);
      EXPECT_THAT(result.metrics, testing::ElementsAre(is_metric("log_prob"), is_metric("again")));
      expect_each_close(gradients, fused.gradients, kF32Error);
    });
  }
}

TEST(Objective, OfLogProbsGivesTheFusedCrossEntropyOnEveryMesh) {
  // Its vocabulary does not divide between two tensor ranks.
  expect_cross_entropy_on({{}, {.shards = 4}, {.tensors = 2}, {.replicas = 2, .experts = 2, .tensors = 2}},
                          train::ModelSource::open(test_data("qwen3_moe")));
}

TEST(Objective, SeesAnAdapterOnTheHead) {
  train::ModelSource source = train::ModelSource::open(test_data("qwen3_moe"));
  source.adapt({.lora = nn::LoraOptions{.rank = 4}, .targets = {"head"}});
  expect_cross_entropy_on({{}, {.shards = 2, .tensors = 2}}, source);
}

TEST(Objective, DividesByItsOwnCountAndRefusesMistakes) {
  const train::ModelSource source = train::ModelSource::open(test_data("qwen3_moe"));
  const auto step = [&](const train::TrainerOptions& options) {
    return gradients_on(distributed::Mesh(), source, options).result;
  };
  train::TrainingObjective per_sequence = train::log_prob_objective(negative_log_likelihood);
  per_sequence.count = &train::Batch::row_count;
  const train::StepResult per_target = step({});
  EXPECT_NEAR(step({.objective = per_sequence}).loss / per_target.loss, 30.0 / 3, 10 * kF32Error);

  EXPECT_THROW(step({.label_smoothing = 0.1F, .objective = per_sequence}), ValueError);
  int calls = 0;
  const auto renames = [&](const nn::Variable& log_probs, const train::MicroBatch& /*micro*/) {
    return train::LossTerms{log_probs, {{std::to_string(calls++), log_probs.value()}}};
  };
  EXPECT_THROW(step({.micro_batch = 1, .objective = train::log_prob_objective(renames)}), ValueError);
}

}  // namespace
}  // namespace weft::test
