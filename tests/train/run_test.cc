// Runs that are stopped, resumed, or go wrong. kill_runs.py does what takes real processes.
#include <sys/resource.h>

#include <cmath>
#include <filesystem>
#include <numeric>

#include "weft/nn/io/safetensors.h"
#include "weft/tests/train/runs.h"
#include "weft/train/run_folder.h"
#include "weft/train/tensorboard.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using nn::Json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Runs, FourStepsAndTwoMoreEqualSixBitForBit) {
  const std::vector<Words> variants{
      {"--dtype", "bf16"},
      {"--optimizer", "muon"},
      {"--experts", "nf4", "--lora-rank", "2", "--lora-dropout", "0.25"},
      {"--model", test_data("glm4_moe"), "--bias-rate", "0.05", "--optimizer", "adam"}};
  for (const Words& flags : variants) {
    succeed(run("train", six_steps_ + flags + Words{"--overwrite"}));
    const auto unbroken = result();
    undo_the_end();
    const Outcome resumed = resume();
    EXPECT_THAT(resumed.notes, AllOf(HasSubstr("Resuming after step 4"), testing::Not(HasSubstr(" was "))));
    EXPECT_EQ(result(), unbroken) << flags[1];
    // A run that has ended only writes its model again.
    succeed(resume());
    EXPECT_EQ(result(), unbroken) << flags[1];
  }
}

TEST_F(Runs, ResumeOnAnotherMeshAgreesToRounding) {
  for (const std::string optimizer : {"adamw", "muon"}) {
    const Words flags = six_steps_ + Words{"--optimizer", optimizer, "--overwrite"};
    succeed(run("train", flags));
    const std::vector<double> unbroken = logged("loss");
    succeed_on(4, Words{"train", "--model", model_, "--device", "cpu", "--out", out_, "--ep", "2"} + flags +
                      Words{"--tp", optimizer == "adamw" ? "2" : "1"});
    undo_the_end();
    succeed_on(3, {"train", "--resume", "--out", out_, "--micro-batch", "1"});
    EXPECT_THAT(logged("loss"), testing::Pointwise(testing::DoubleNear(2e-4), unbroken)) << optimizer;
  }
}

TEST_F(Runs, KeepingGatheredWeightsAndResumingMomentsInBf16ChangeNoBit) {
  const Words flags{"--batch", "4", "--micro-batch", "1", "--moments", "bf16", "--recompute", "--overwrite"};
  succeed_on(2, six_steps_with(flags + Words{"--reshard"}));
  const auto resharded = result();
  succeed_on(2, six_steps_with(flags));
  EXPECT_EQ(result(), resharded);
  undo_the_end();
  succeed_on(2, {"train", "--resume", "--out", out_});
  EXPECT_EQ(result(), resharded);
}

TEST_F(Runs, ResumeNamesWhatHasChanged) {
  expect_mistake(resume(), "no checkpoint to resume");
  EXPECT_THAT(run("train", six_steps_ + Words{"--resume"}).notes, HasSubstr("starts at step 1"));
  const auto before = result();
  const std::string other =
      file("other.json", Json::read(model_ / "config.json").with("rms_norm_eps", "0.1").dump());
  expect_mistake(resume({"--model", other}), "--model has changed: its config has another rms_norm_eps");
  expect_mistake(resume({"--data", five_rows(2)}), "--data has changed");
  expect_mistake(resume({"--batch", "3"}), "--batch was 2, and is now 3");
  expect_mistake(resume({"--seq", "13"}), "--seq was 12, and is now 13");
  expect_mistake(resume({"--optimizer", "muon"}), "--optimizer was adamw");
  expect_mistake(resume({"--lora-rank", "2"}), "--lora-rank was not given, and is now 2");
  expect_mistake(resume({"--steps", "5"}), "--steps is 5");
  expect_mistake(resume({"--out", out_ / "checkpoints/step-00000004"}), "is a checkpoint");
  expect_mistake(resume({"--stepz", "7"}), "--stepz");
  EXPECT_EQ(result(), before);

  EXPECT_THAT(resume({"--steps", "7", "--batch", "2.0"}).notes, HasSubstr("--steps was 6, and is now 7"));
  EXPECT_THAT(logged("step"), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  fs::remove_all(out_ / "checkpoints");
  expect_mistake(run("train", {"--resume"}), "holds a model but no checkpoint");
}

TEST_F(Runs, ResumeReadsNoWeightsButTheCheckpointsAndTakesEmptyFlags) {
  const nn::Path source = folder_ / "source";
  fs::copy(model_, source);
  succeed(run("train", six_steps_ + Words{"--model", source, "--tokenizer", ""}));
  const auto unbroken = result();
  undo_the_end();
  fs::remove(source / "model.safetensors");
  succeed(resume());
  EXPECT_EQ(result(), unbroken);
}

TEST_F(Runs, ResumeFindsDataWhosePathIsNotUtf8) {
  const nn::Path latin = folder_ / "caf\xE9 \\n.jsonl";
  fs::copy(five_rows(), latin);
  succeed(run("train", {"--data", latin, five_rows(2), "--seq", "12"}));
  const Outcome resumed = resume({"--steps", "3"});
  succeed(resumed);
  EXPECT_THAT(resumed.notes, testing::Not(HasSubstr("--data was")));
}

TEST_F(Runs, APresetsRateOutlastsAnotherNameForItsModel) {
  succeed(run("train", {"--model", "moe-tiny", "--seq", "12", "--batch", "1", "--steps", "1", "--warmup", "0",
                        "--schedule", "constant"}));
  succeed(resume({"--model", out_ / "model", "--steps", "2"}));
  EXPECT_THAT(logged("lr"), ElementsAre(3e-3, 3e-3));
}

TEST_F(Runs, ExportTakesACheckpointOfAnyNameAndNotAnotherRunsTokenizer) {
  succeed(run("train", six_steps_));
  fs::rename(out_ / "checkpoints/step-00000004", out_ / "checkpoints/best");
  // As if the run had been stopped while it overwrote another.
  fs::copy(test_data("llama/config.json"), out_ / "model", fs::copy_options::overwrite_existing);
  nn::write_text(out_ / "model/tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0}}})");
  succeed(weft({"export", out_ / "checkpoints/best", "--device", "cpu", "--out", folder_ / "exported"}));
  EXPECT_TRUE(fs::exists(folder_ / "exported/model.safetensors"));
  EXPECT_FALSE(fs::exists(folder_ / "exported/tokenizer.json"));
}

TEST_F(Runs, ADamagedCheckpointAndATornLogAreGotOver) {
  succeed(run("train", six_steps_));
  const auto unbroken = result();
  fs::resize_file(out_ / "checkpoints/step-00000006/rank-00000.safetensors", 1000);
  fs::resize_file(out_ / "metrics.jsonl", nn::read_text(out_ / "metrics.jsonl").find(R"("step": 5)") + 3);
  EXPECT_THAT(resume().notes, AllOf(HasSubstr("is damaged"), HasSubstr("Resuming after step 4")));
  EXPECT_EQ(result(), unbroken);
}

TEST_F(Runs, AFullDiskLeavesTheLastCheckpointWhole) {
  const Words constant = six_steps_ + Words{"--schedule", "constant", "--overwrite"};
  succeed(run("train", constant));
  const auto unbroken = result();
  succeed(run("train", constant + Words{"--steps", "2"}));

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{fs::file_size(out_ / "checkpoints/step-00000002/rank-00000.safetensors") / 2,
                     usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  const Outcome full = resume({"--steps", "6"});
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(full.status, 2);
  EXPECT_THAT(full.notes, HasSubstr("rank-00000.safetensors: File too large"));
  EXPECT_EQ(std::distance(fs::directory_iterator(out_ / "checkpoints"), {}), 1);

  EXPECT_THAT(resume({"--steps", "6"}).notes, HasSubstr("Resuming after step 2"));
  EXPECT_EQ(result(), unbroken);
}

TEST_F(Runs, AStepThatIsNotFiniteIsSkippedAndARunOfThemStops) {
  // Only the first row holds token 1, whose embedding is made NaN.
  const nn::SafetensorsFile weights(test_data("qwen3_moe_odd/model.safetensors"));
  std::vector<nn::NamedTensor> tensors;
  for (const auto& [name, entry] : weights.entries()) {
    Array values(weights.load(name, Device::cpu()));
    if (name == "model.embed_tokens.weight") values(1, 0) = NAN;
    tensors.push_back({name, values.to(Device::cpu())});
  }
  const nn::Path poisoned = folder_ / "poisoned";
  fs::create_directory(poisoned);
  fs::copy(test_data("qwen3_moe_odd/config.json"), poisoned);
  nn::write_safetensors(poisoned / "model.safetensors", tensors);
  const Outcome survived = run("train", six_steps_ + Words{"--model", poisoned});
  succeed(survived);
  EXPECT_THAT(survived.notes, HasSubstr("skipped: not finite"));
  EXPECT_EQ(std::ranges::count(logged("grad_norm"), -1), 2);
  const Json manifest = Json::read(out_ / "checkpoints/step-00000006/checkpoint.json");
  EXPECT_EQ(manifest["parameters"].items()[0]["steps"].integer(), 4);
  succeed(run("eval", {"--model", out_ / "model", "--data", five_rows(2)}));

  const Outcome stopped = run("train", {"--overwrite", "--steps", "50", "--lr", "1e30", "--save-every", "1"});
  EXPECT_EQ(stopped.status, 1);
  EXPECT_THAT(stopped.notes, HasSubstr("is not finite in any step from"));
  const auto good_steps = std::ranges::count_if(logged("grad_norm"), [](double norm) { return norm >= 0; });
  EXPECT_EQ(std::ssize(logged("step")), good_steps + 5);
  // The last good step is the one whose update ruined the weights.
  const auto newest = train::RunFolder::newest_checkpoint(out_);
  EXPECT_EQ(newest ? newest->step() : 0, good_steps - 1);
}

TEST_F(Runs, EachLayersLoadIsLogged) {
  succeed(run("train", six_steps_ + Words{"--steps", "1"}));
  const Json line = Json::read(out_ / "metrics.jsonl");
  ASSERT_EQ(line["expert_load"].items().size(), 2);
  for (const Json& layer : line["expert_load"].items()) {
    const std::vector<int64_t> loads = layer.integers();
    // Each of two rows has one token with no target.
    EXPECT_EQ(
        std::reduce(loads.begin(), loads.end()),
        (line["tokens"].integer() + 2) * Json::read(model_ / "config.json")["num_experts_per_tok"].integer());
  }
}

TEST(TensorBoard, EventsAreTheBytesThatItsOwnWriterGives) {
  EXPECT_EQ(train::event_file_header(300, 1.5) + train::scalar_event(300, 2.5, {{"loss", 0.25}, {"lr", 3}}),
            bytes_of(test_data("events.tfevents")));
}

}  // namespace
}  // namespace weft::test
