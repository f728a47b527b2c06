// The weft program, as a user runs it.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "weft/dsl/error.h"
#include "weft/nn/io/safetensors.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/train/program.h"
#include "weft/train/cli/progress.h"
#include "weft/train/model_source.h"
#include "weft/train/run_folder.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using nn::Json;
using testing::AllOf;
using testing::HasSubstr;

TEST_F(Program, EvalPrintsLossPerplexityAndTokens) {
  const Json result = Json::parse(succeed(run("eval")), "output");
  EXPECT_NEAR(result["loss"].number(), expected_["loss"].number(), 1e-4);
  EXPECT_NEAR(std::log(result["perplexity"].number()), expected_["loss"].number(), 1e-4);
  EXPECT_EQ(result["tokens"], expected_["tokens"]);
}

TEST_F(Program, TrainLogsEachStepAndSavesAModelThatEvalLoads) {
  const Outcome outcome =
      run("train",
          {"--steps",        "4",   "--lr",         "1e-3", "--schedule", "constant", "--warmup",      "0",
           "--weight-decay", "0",   "--aux-loss",   "0",    "--seq",      "80",       "--micro-batch", "1",
           "--eval-data",    data_, "--eval-every", "3"});
  EXPECT_EQ(succeed(outcome), "");
  EXPECT_THAT(outcome.notes, AllOf(HasSubstr("step 4/4  loss "), HasSubstr("tokens/s"), HasSubstr("left")));

  std::vector<double> losses;
  for (const Json& step : expected_["steps"].items()) losses.push_back(step["loss"].number());
  const auto near = [](const std::vector<double>& values) {
    return testing::Pointwise(testing::DoubleNear(2e-4), values);
  };
  EXPECT_THAT(logged("step"), testing::ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(logged("loss"), near({losses[0], losses[1], losses[2], losses[3]}));
  EXPECT_THAT(logged("eval_loss"), near({-1, -1, losses[3], losses[4]}));
  EXPECT_THAT(logged("tokens"), testing::Each(expected_["tokens"].number()));
  for (const char* key : {"grad_norm", "tokens_per_s", "peak_memory_bytes"}) {
    EXPECT_THAT(logged(key), testing::Each(testing::Gt(0))) << key;
  }
  EXPECT_NEAR(Json::parse(succeed(run("eval", {"--model", out_ / "model"})), "output")["loss"].number(),
              losses[4], 2e-4);
}

TEST_F(Program, TheRateWarmsUpAndFallsOnceToATenth) {
  succeed(run("train", {"--steps", "5", "--warmup", "2", "--lr", "1e-3"}));
  EXPECT_THAT(logged("lr"),
              testing::Pointwise(testing::DoubleNear(1e-12), {5e-4, 1e-3, 7.75e-4, 3.25e-4, 1e-4}));
  succeed(
      run("train", {"--steps", "4", "--warmup", "0", "--lr", "1e-3", "--schedule", "linear", "--overwrite"}));
  EXPECT_THAT(logged("lr"), testing::Pointwise(testing::DoubleNear(1e-12), {1e-3, 7e-4, 4e-4, 1e-4}));
}

TEST_F(Program, LearnsASentenceAndStopsAtItsEndToken) {
  const std::string sentence = "Warp and weft make cloth, café.";
  succeed(run("train", {"--model", byte_model(), "--data", file("text.txt", sentence), "--steps", "60",
                        "--lr", "1e-2"}));
  const Words greedy = {"--model", out_ / "model", "--prompt", "Warp", "--temperature", "0"};
  EXPECT_EQ(succeed(run("generate", greedy)), sentence + "\n\n");
  Words short_one = greedy;
  short_one.insert(short_one.end(), {"--max-tokens", "4"});
  EXPECT_EQ(succeed(run("generate", short_one)), "Warp and\n");
  EXPECT_TRUE(fs::exists(out_ / "model/tokenizer.json"));

  Words chat = greedy;
  chat.insert(chat.end(), {"--chat"});
  expect_mistake(run("generate", chat), "chat_template.jinja");
  nn::write_text(out_ / "model/chat_template.jinja", "{{ messages[0].content }} and ");
  EXPECT_EQ(succeed(run("generate", chat)), "weft make cloth, café.\n\n");
  nn::write_text(out_ / "model/generation_config.json", R"({"eos_token_id": [1, 44]})");
  EXPECT_EQ(succeed(run("generate", chat)), "weft make cloth\n");
}

TEST_F(Program, AModelsDefaultSeqIsTheLongestThatItWasTrainedOn) {
  const auto seq_after = [&](const std::string& model, const std::string& seq) {
    succeed(run("train", {"--model", model, "--seq", seq, "--steps", "1", "--overwrite"}));
    return train::ModelSource::open(out_ / "model").recipe.seq;
  };
  EXPECT_EQ(seq_after(model_, "80"), 256);  // Its max_position_embeddings.
  EXPECT_EQ(seq_after(model_ / "config.json", "80"), 80);
  EXPECT_EQ(seq_after(out_ / "model", "70"), 80);
  EXPECT_EQ(seq_after(out_ / "model", "90"), 90);
}

TEST_F(Program, ReadsEveryFileThatIsNamed) {
  const Json result = Json::parse(succeed(run("eval", {"--data", data_, data_, "--data", data_})), "output");
  EXPECT_EQ(result["tokens"].integer(), 3 * expected_["tokens"].integer());
}

TEST_F(Program, TheSeedFixesASample) {
  const auto sample = [&](const std::string& seed) {
    return succeed(run("generate", {"--prompt", "A", "--max-tokens", "12", "--seed", seed}));
  };
  EXPECT_EQ(sample("1"), sample("1"));
  EXPECT_NE(sample("1"), sample("2"));
}

TEST_F(Program, NeverOverwritesARunUnasked) {
  succeed(run("train"));
  const std::string metrics = nn::read_text(out_ / "metrics.jsonl");
  expect_mistake(run("train"), "holds another run");
  expect_mistake(run("train", {"--overwrite", "--data", folder_ / "absent.txt"}), "absent.txt");
  EXPECT_EQ(nn::read_text(out_ / "metrics.jsonl"), metrics);
  {
    const train::RunFolder running(out_, {}, {.overwrite = true});
    expect_mistake(run("train", {"--overwrite"}), "in use");
  }
  // A run may go on from the model that it replaces.
  const double first_loss = logged("loss")[0];
  succeed(run("train", {"--overwrite", "--steps", "1", "--model", out_ / "model"}));
  EXPECT_THAT(logged("loss"), testing::ElementsAre(testing::Lt(first_loss)));
  for (const char* own : {"checkpoints", "tensorboard"}) {
    EXPECT_EQ(std::distance(fs::directory_iterator(out_ / own), {}), 1) << own;
  }
}

TEST_F(Program, ARunThatNeverStartedLeavesItsFolderFree) {
  fs::create_directory(folder_ / "no-weights");
  fs::copy(model_ / "config.json", folder_ / "no-weights");
  expect_mistake(run("train", {"--model", folder_ / "no-weights"}), "model.safetensors");
  succeed(run("train"));
}

TEST_F(Program, AModelWithItsOwnTokenizerTakesIdsAndKeepsItsFiles) {
  const fs::path own = folder_ / "own";
  fs::copy(model_, own);
  const std::string tokenizer = R"({"model": {"type": "BPE", "vocab": {"a": 0}}})";
  nn::write_text(own / "tokenizer.json", tokenizer);
  expect_mistake(run("eval", {"--model", own, "--data", file("text.txt", "ABC")}), "tokenizer.json");
  expect_mistake(run("generate", {"--model", own, "--prompt", "ABC"}), "tokenizer.json");
  succeed(run("train", {"--model", own}));
  EXPECT_EQ(nn::read_text(out_ / "model/tokenizer.json"), tokenizer);
}

TEST_F(Program, AMistakeIsOneLineAndStatusTwo) {
  const std::string huge =
      file("huge.json",
           Json::read(model_ / "config.json").with("hidden_size", "1e6").with("vocab_size", "1e7").dump());
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"--model", "moe-huge"}, "moe-tiny, moe-1.3b"},
      {{"--model", file("broken.json", "{\n\"a\": }")}, "line 2"},
      {{"--model", huge}, "out of memory on cpu"},
      {{"--data", folder_ / "absent.txt"}, "absent.txt: No such file"},
      {{"--data", file("empty.txt", "")}, "nothing to predict"},
      {{"--data", file("lower.txt", "xyz")}, "byte 120"},
      {{"--out", file("plain", "")}, "cannot create"},
      {{"--device", "tpu"}, "unknown device 'tpu'"},
      {{"--device", "cuda:99"}, ""},
      {{"--dtype", "f64"}, "--dtype is 'f64'"},
      {{"--steps", "0"}, "--steps is '0'"},
      {{"--seq", "2.5"}, "--seq is '2.5'"},
      {{"--batch", "-1"}, "--batch is '-1'"},
      {{"--lr", "nan"}, "--lr is 'nan'"},
      {{"--betas", "0.9"}, "--betas is '0.9'"},
      {{"--betas", "0.9,1"}, "--betas is '1'"},
      {{"--eval-every", "5"}, "--eval-data"},
      {{"--save-every", "1", "--keep", "0"}, "--keep"},
      {{"--colour"}, "--colour"}};
  for (const auto& [flags, cause] : cases) expect_mistake(run("train", flags), cause);
  EXPECT_FALSE(fs::exists(out_));
  expect_mistake(run("eval", {"--model", huge}), "--experts nf4, --dtype bf16 or more ranks would need less");
  expect_mistake(run("generate", {"--prompt", ""}), "--prompt");
}

TEST_F(Program, SaysWhichDeviceAutoChoseAndWhy) {
  const Outcome outcome = run("train", {"--device", "auto"});
  succeed(outcome);
  const std::string reason = message_of<DeviceError>([] { Device::cuda(); });
  EXPECT_THAT(outcome.notes,
              HasSubstr(reason == "nothing was thrown" ? "bf16 on cuda:0" : "Using the CPU: " + reason));
}

TEST(Devices, ListsTheCpuAndHowToChooseEachLibrary) {
  EXPECT_THAT(succeed(weft({"devices"})),
              AllOf(HasSubstr(Device::cpu().info().name), HasSubstr("WEFT_CUDA_LIBRARY"),
                    HasSubstr("WEFT_NVRTC_LIBRARY"), HasSubstr("WEFT_NCCL_LIBRARY")));
}

TEST(Help, GoesToStandardOutput) {
  EXPECT_THAT(succeed(weft({"--help"})), HasSubstr("generate"));
  EXPECT_THAT(succeed(weft({"train", "--help"})), HasSubstr("--micro-batch"));
  EXPECT_THAT(succeed(weft({"--version"})), testing::StartsWith("weft "));
}

TEST(Progress, ShowsTimeInItsTwoLargestUnits) {
  EXPECT_EQ(train::format_duration(59.4), "59s");
  EXPECT_EQ(train::format_duration(187), "3m07s");
  EXPECT_EQ(train::format_duration(7500), "2h05m");
}

TEST_F(Program, TunesOnceAndCarriesTheResultsToAnotherCache) {
  const EmptyCache cache;
  const Words tune{"tune", "--model", model_, "--device", "cpu", "--seq",
                   "16",   "--batch", "1",    "--budget", "0",   "--json"};
  std::istringstream lines(succeed(weft(tune)));
  size_t kernels = 0;
  for (std::string line; std::getline(lines, line); ++kernels) {
    EXPECT_GT(Json::parse(line, "tune")["candidates"].items().at(0)["share_of_peak"].number(), 0) << line;
  }
  EXPECT_GE(kernels, 9);
  EXPECT_THAT(succeed(weft({"cache"})), HasSubstr(std::to_string(kernels) + " tuning results"));

  const std::string file = cache.folder / "exported";
  succeed(weft({"cache", "export", file}));
  succeed(weft({"cache", "clear"}));
  EXPECT_THAT(succeed(weft({"cache", "list"})),
              HasSubstr(": 0 compiled kernels (0.0 MiB), 0 tuning results"));
  succeed(weft({"cache", "import", file}));
  EXPECT_THAT(weft(tune).notes, HasSubstr("All were tuned before"));

  expect_mistake(weft({"cache", "import"}), "needs a FILE");
  expect_mistake(weft({"cache", "import", data_}), "line 1");
  expect_mistake(weft({"cache", "purge"}), "list|clear|export|import");
  const ScopedVariable unwritable("WEFT_CACHE_DIR", (file + "/below-a-file").c_str());
  expect_mistake(weft({"cache", "import", file}), "cannot write to the cache");
}

}  // namespace
}  // namespace weft::test
