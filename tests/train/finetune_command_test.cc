// `weft finetune`, and the flags that plan a run: epochs, schedules, the best checkpoint and config files.
#include <absl/strings/str_join.h>

#include <filesystem>

#include "weft/nn/io/folders.h"
#include "weft/tests/train/runs.h"
#include "weft/train/model_source.h"
#include "weft/train/utilization.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

class Finetune : public Runs {
 protected:
  /// Of three steps an epoch.
  [[nodiscard]] Words command(const std::string& name, const Words& more = {}) const {
    return Words{name,    "--model", model_,    "--device", "cpu",   "--data", five_rows(),
                 "--seq", "12",      "--batch", "2",        "--out", out_} +
           more;
  }

  [[nodiscard]] double loss_of(const nn::Path& model, const std::string& data) const {
    return nn::Json::parse(succeed(run("eval", {"--model", model, "--data", data, "--seq", "12"})),
                           "eval")["loss"]
        .number();
  }

  static train::Flags flags_from(const Words& words) {
    return std::get<train::TrainArguments>(train::parse_arguments(words)).stated;
  }
};

TEST_F(Finetune, AppliesAndPrintsTheDefaultsThatNoFlagOverrides) {
  EXPECT_THAT(
      weft(command("finetune")).notes,
      testing::AllOf(HasSubstr("--epochs 1"), HasSubstr("--lr 2e-05 --warmup-ratio 0.03 --weight-decay 0")));
  EXPECT_THAT(logged("epoch"), Pointwise(DoubleNear(1e-8), {1. / 3, 2. / 3, 1.}));
  EXPECT_THAT(logged("lr"), Pointwise(DoubleNear(1e-12), {2e-5, 1.1e-5, 2e-6}));

  const Outcome adapted =
      weft(command("finetune", {"--overwrite", "--lora-rank", "2", "--steps", "1", "--warmup", "4"}));
  EXPECT_THAT(adapted.notes, testing::Not(HasSubstr("--epochs")));
  EXPECT_THAT(logged("lr"), ElementsAre(2e-4 / 4));
  // They belong to the run, whichever command resumes it.
  succeed(resume({"--epochs", "0.5"}));
  EXPECT_THAT(logged("lr"), ElementsAre(2e-4 / 4, 2e-4 / 2));
}

TEST_F(Finetune, WsdRisesStaysAndFalls) {
  succeed(weft(command("train", {"--epochs", "3.3", "--schedule", "wsd", "--lr", "0.004", "--min-lr", "0.001",
                                 "--warmup-ratio", "0.2", "--decay-ratio", "0.3"})));
  EXPECT_THAT(logged("lr"),
              Pointwise(DoubleNear(1e-12), {.002, .004, .004, .004, .004, .004, .004, .003, .002, .001}));
  expect_mistake(resume({"--epochs", "1"}), "--epochs ends at step 3");
}

TEST_F(Finetune, FlagsThatWouldDoNothingAreRefused) {
  expect_mistake(weft(command("train", {"--steps", "2", "--epochs", "1"})), "--steps excludes --epochs");
  expect_mistake(weft(command("train", {"--decay-ratio", "0.5"})), "needs --schedule wsd");
  expect_mistake(weft(command("train", {"--min-lr", "1"})), "at most --lr");
  expect_mistake(weft(command("train", {"--keep-best"})), "needs held-out data");
  expect_mistake(weft(command("train", {"--keep-best", "--keep", "0"})), "needs a --keep above 0");
}

TEST_F(Finetune, TheBestModelOutlastsResumingOnAnotherMesh) {
  // It begins as the training rows do, so its loss falls and then rises.
  const std::string held_out = file("held-out.jsonl", R"({"input_ids": [1, 11, 12, 13, 40, 41, 30]})");
  succeed(
      weft(command("train", {"--eval-data", held_out, "--eval-every", "1", "--keep-best", "--keep", "1",
                             "--lr", "1e-2", "--warmup", "0", "--schedule", "constant", "--steps", "9"})));
  succeed_on(2, {"train", "--resume", "--out", out_, "--steps", "11", "--save-every", "1"});
  const std::vector<double> losses = logged("eval_loss");
  const auto best = std::ranges::min_element(losses);
  ASSERT_THAT(best - losses.begin() + 1, testing::Lt(9));
  EXPECT_THAT(nn::entry_names(out_ / "checkpoints"),
              ElementsAre("step-0000000" + std::to_string(best - losses.begin() + 1), "step-00000011"));
  EXPECT_NEAR(loss_of(out_ / "model", held_out), *best, 1e-5);
  fs::remove_all(out_ / "model");
  EXPECT_NEAR(loss_of(out_, held_out), *best, 1e-5);
}

TEST_F(Finetune, AModelMayBeARunOrOneOfItsCheckpoints) {
  const std::string rows = five_rows(2);
  succeed(weft(six_steps_with({"--eval-data", rows, "--eval-every", "4"})));
  const std::vector<double> losses = logged("eval_loss");
  EXPECT_NEAR(loss_of(out_, rows), losses[5], 1e-6);
  EXPECT_NEAR(loss_of(out_ / "checkpoints/step-00000004", rows), losses[3], 1e-6);

  const nn::Path next = folder_ / "next";
  succeed_on(2, command("finetune", {"--model", out_ / "checkpoints/step-00000004", "--lora-rank", "2",
                                     "--lr", "0", "--out", next}));
  EXPECT_NEAR(loss_of(next, rows), losses[3], 1e-6);
}

TEST_F(Finetune, ARunsOwnConfigRepeatsIt) {
  const nn::Path odd = folder_ / "a \"b\" \\ 'c' # é.jsonl";
  fs::copy(five_rows(2), odd);
  succeed(weft(command("finetune", {"--data", odd, "--recompute", "--betas", "0.8,0.9", "--seed", "007"})));
  const auto first = std::pair(logged("loss"), nn::read_text(out_ / "config.toml"));
  EXPECT_THAT(first.second, HasSubstr("\nlr = 2e-05\n"));
  const nn::Path config = out_ / "config.toml";
  out_ = folder_ / "again";
  succeed(weft({"train", "--config", config, "--out", out_}));
  EXPECT_EQ(std::pair(logged("loss"), nn::read_text(out_ / "config.toml")), first);

  nn::write_text(out_ / "config.toml", "steps = 7\n");
  succeed(resume({"--config", out_ / "config.toml"}));
  EXPECT_EQ(logged("step").size(), 7);
  EXPECT_EQ(nn::read_text(out_ / "config.toml"), "steps = 7\n");
}

TEST_F(Finetune, TheCommandLineWinsOverTheConfig) {
  const std::string config =
      file("flags.toml",
           "\xEF\xBB\xBFmodel = 'm'  # A comment\r\nout = \"o\"\r\nepochs = 2\r\nlr = 3e-4\r\n"
           "data = [\r\n  '/a',\r\n  '/[b]',\r\n]\r\nlora_rank = 1_024\r\nrecompute = true\r\n"
           "lora-targets = ['q', 'v']\r\n");
  const train::Flags expected{{"--model", {"m"}},         {"--out", {"o"}},
                              {"--steps", {"5"}},         {"--lr", {"0.0003"}},
                              {"--data", {"/a", "/[b]"}}, {"--lora-rank", {"1024"}},
                              {"--recompute", {"false"}}, {"--lora-targets", {"q,v"}}};
  EXPECT_EQ(flags_from({"train", "--steps", "5", "--config", config, "--recompute=false"}), expected);
  EXPECT_THAT(flags_from({"train", "--config", config, "--data", "/c"}).at("--data"), ElementsAre("/c"));
}

TEST_F(Finetune, AMistakeInTheConfigNamesItsPlace) {
  const auto expect_refusal = [&](const std::string& text, const std::string& cause) {
    expect_mistake(weft(command("train", {"--config", file("bad.toml", text)})), cause);
  };
  expect_refusal("\nlearning_rate = 1", "bad.toml:2: learning_rate is no flag");
  expect_refusal("lr: 1", "bad.toml:1: not valid TOML");
  expect_refusal("lr = -1", "bad.toml: --lr is '-1'");
  expect_refusal("lr = [1, 2]", "lr needs a single value");
  expect_refusal("recompute = 'no'", "needs true or false");
  expect_refusal("[train]\nlr = 1", "train is a table");
  expect_refusal("min_lr = 0\nmin-lr = 0", "comes twice");
}

TEST_F(Finetune, EvalGivesEachRecordItsOwnLossInOrder) {
  const Words records{R"({"input_ids": [1, 2, 3]})", R"({"input_ids": [4, 5], "labels": [-100, -100]})",
                      R"({"input_ids": [6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]})",
                      R"({"input_ids": [21, 22, 23, 24], "labels": [-100, -100, 23, 24]})"};
  const std::string all = file("all.jsonl", absl::StrJoin(records, "\n"));
  on_ranks(2, [&](const distributed::Communicator& world) {
    std::istringstream lines(succeed(weft_with_event(
        {"eval", "--model", model_, "--data", all, "--seq", "12", "--device", "cpu", "--per-document"}, {},
        world)));
    if (world.rank() > 0) return;
    std::vector<int64_t> tokens;
    for (std::string text; std::getline(lines, text);) {
      const nn::Json line = nn::Json::parse(text, "eval");
      const std::string alone = file("alone.jsonl", records.at(tokens.size()));
      EXPECT_EQ(line["document"].integer(), tokens.size());
      tokens.push_back(line["tokens"].integer());
      EXPECT_NEAR(line["loss"].number_or(-1), tokens.back() == 0 ? -1 : loss_of(model_, alone), 1e-5);
    }
    EXPECT_THAT(tokens, ElementsAre(2, 0, 14, 2));
  });
}

TEST_F(Finetune, LogsInputThroughputAndUtilization) {
  EXPECT_THAT(weft(command("train", {"--epochs", "2", "--batch", "5", "--peak-tflops", "1e-3"})).notes,
              testing::ContainsRegex("epoch 2.00  [0-9]+ input tokens/s  MFU [0-9.]+%"));
  const double seconds = logged("seconds")[0];
  EXPECT_NEAR(logged("input_tokens_per_s")[0] * seconds, 8 + 9 + 10 + 11 + 12, 1e-5);
  const train::Batch rows{.ids = std::vector<int32_t>(50), .documents = {0, 8, 17, 27, 38, 50}};
  const train::StepFlops flops(*train::ModelSource::open(model_).config);
  EXPECT_NEAR(logged("mfu")[0] * seconds * 1e9 / flops.of(rows), 1, 1e-7);

  // In each of 4 layers: attention, norms, a router and 2 experts. Then the last norm, and the head.
  const double active =
      4 * (128 * (256 + 128) + 2 * 128 + 2 * 32 + 128 * 8 + 2 * 3 * 128 * 128) + 128 + 128 * 256;
  EXPECT_EQ(
      train::StepFlops(*train::ModelSource::open("moe-tiny").config).of({.ids = {0, 0}, .documents = {0, 2}}),
      6 * active * 2 + 12 * 4 * 128 * 3);
}

}  // namespace
}  // namespace weft::test
