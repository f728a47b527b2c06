#include <algorithm>
#include <vector>

#include "weft/tests/support/backends.h"
#include "weft/tests/train/program.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

constexpr int64_t kRowTokens = 40;

/// Three rows that are not full, of documents with about this many tokens.
train::Batch uneven_batch(int64_t document, uint64_t seed) {
  train::Batch batch = train::random_batch(1, 3 * kRowTokens - document - 9, 32, seed);
  batch.rows = {0, kRowTokens - 2, 2 * kRowTokens - 9, batch.tokens()};
  batch.documents = batch.rows;
  for (int64_t end = document; end < batch.tokens(); end += document) batch.documents.push_back(end);
  std::ranges::sort(batch.documents);
  batch.labels[document] = train::kIgnored;
  return batch;
}

/// The fourth batch has so many documents that the step is recorded anew.
void expect_replays_as_plain_steps(const char* family, Device device, bool recompute) {
  SCOPED_TRACE(family);
  const auto steps = [&](int64_t graph_seq) {
    const auto model = train::ModelSource::open(test_data(family)).load({device, f32});
    train::Trainer trainer(*model, {.routers = {.balance_weight = 0.01, .z_weight = 0.001},
                                    .micro_batch = 2,
                                    .recompute = recompute,
                                    .graph_seq = graph_seq});
    std::vector<train::PendingStep> pending;
    for (const int64_t document : {11, 25, 7, 1, 30, 5})
      pending.push_back(trainer.step(uneven_batch(document, document), 1e-4));
    return pending;
  };
  const std::vector<train::PendingStep> plain = steps(0);
  const std::vector<train::PendingStep> replayed = steps(kRowTokens);
  for (size_t i = 0; i < plain.size(); ++i) {
    const train::StepResult expected = plain[i].wait();
    const train::StepResult got = replayed[i].wait();
    EXPECT_NEAR(got.loss, expected.loss, 2e-5 * expected.loss) << i;
    EXPECT_NEAR(got.gradient_norm, expected.gradient_norm, 2e-4 * expected.gradient_norm) << i;
    EXPECT_NEAR(got.routers.balance_loss.value(), expected.routers.balance_loss.value(), 1e-5) << i;
    EXPECT_NEAR(got.routers.z_loss.value(), expected.routers.z_loss.value(), 1e-4) << i;
    EXPECT_EQ(got.routers.expert_loads, expected.routers.expert_loads) << i;
  }
}

TEST_P(EveryBackend, AStepAsAGraphEqualsThePlainStep) {
  if (GetParam() != Backend::cpu && GetParam() != Backend::cuda)
    GTEST_SKIP() << "the operators' tests cover it";
  expect_replays_as_plain_steps("qwen3_moe", device(), /*recompute=*/true);
  for (const char* family : {"gpt_oss", "deepseek_v3", "qwen3_next", "deepseek_v4"})
    expect_replays_as_plain_steps(family, device(), /*recompute=*/false);
}

TEST(StepGraph, RefusesWhatItCannotReplay) {
  const auto model = train::ModelSource::open(test_data("qwen3_moe")).load({Device::cpu(), f32});
  EXPECT_THAT(message_of<ValueError>([&] {
                train::Trainer(*model, {.objective = train::cross_entropy_objective(), .graph_seq = 8});
              }),
              HasSubstr("needs the default objective"));
  train::Trainer trainer(*model, {.graph_seq = 8});
  EXPECT_THAT(message_of<ValueError>([&] { trainer.step(train::random_batch(1, 9, 32, 0), 0); }),
              HasSubstr("row 0 of the batch has 9 tokens, and graph_seq is 8"));
}

// A resumed run runs the step that the whole one replays, and dropout draws new masks at each replay.
TEST_F(Program, AGraphRunResumesBitForBit) {
  const auto train = [&](Words flags) {
    flags.insert(flags.end(), {"--graph", "on", "--seq", "80", "--lora-rank", "4", "--lora-dropout", "0.2",
                               "--schedule", "constant", "--warmup", "0", "--lr", "3e-3"});
    succeed(run("train", flags));
    return logged("loss");
  };
  const std::vector<double> whole = train({"--steps", "6"});
  EXPECT_LT(whole.back(), whole.front());
  train({"--overwrite", "--steps", "3"});
  EXPECT_EQ(train({"--resume", "--steps", "6"}), whole);
}

}  // namespace
}  // namespace weft::test
