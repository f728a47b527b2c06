// What a run may replace, and what it saves when something goes wrong.
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <regex>
#include <thread>

#include "weft/nn/io/folders.h"
#include "weft/tests/train/runs.h"
#include "weft/train/cli/interrupt_cleanup.h"
#include "weft/train/cli/new_folder.h"
#include "weft/train/model_record.h"
#include "weft/train/run_folder.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class Saving : public Runs {
 protected:
  [[nodiscard]] std::string saved_weights() const { return bytes_of(out_ / "model/model.safetensors"); }
  [[nodiscard]] std::set<std::string> checkpoints() const { return nn::entry_names(out_ / "checkpoints"); }

  /// What `weft export` says that it took.
  [[nodiscard]] std::string exported() const {
    fs::remove_all(folder_ / "exported");
    return weft({"export", out_, "--device", "cpu", "--out", folder_ / "exported"}).notes;
  }

  /// Takes away what Weft 0.1 did not write.
  void make_of_first_release() const {
    fs::remove(out_ / "model/weft_run.json");
    nn::write_text(out_ / "metrics.jsonl", std::regex_replace(nn::read_text(out_ / "metrics.jsonl"),
                                                              std::regex(R"("epoch": [^,]*, )"), ""));
  }

  static void hang_up() { std::raise(SIGHUP); }
};

TEST_F(Saving, RuinedWeightsReplaceNothing) {
  succeed(weft(six_steps_with({"--keep", "1"})));
  const std::string good = saved_weights();
  // With one step, no later one shows what the update has done.
  for (const Words& flags :
       {Words{"--steps", "7"}, Words{"--steps", "10"}, Words{"--steps", "20", "--save-every", "1"}}) {
    const Outcome ruined = resume(flags + Words{"--lr", "1e20"});
    EXPECT_EQ(ruined.status, 1) << ruined.notes;
    EXPECT_THAT(ruined.notes, HasSubstr("not finite"));
    EXPECT_THAT(checkpoints(), ElementsAre("step-00000006"));
    EXPECT_TRUE(saved_weights() == good);
  }
  succeed(resume({"--steps", "7"}));
}

TEST_F(Saving, AnOlderCheckpointNeverReplacesANewerModel) {
  for (const bool is_of_first_release : {false, true}) {
    succeed(weft(six_steps_with({"--steps", "2", "--overwrite"})));
    succeed(resume({"--steps", "6", "--keep", "0"}));
    if (is_of_first_release) make_of_first_release();
    const std::string newer = saved_weights();
    EXPECT_THAT(exported(), HasSubstr("run/model in"));

    EXPECT_THAT(resume().notes, HasSubstr("The model of step 6 stays"));
    expect_mistake(resume({"--steps", "5"}), "is of step 6");
    succeed(weft_with_event({"train", "--resume", "--out", out_, "--steps", "9", "--keep", "0"}, hang_up));
    EXPECT_THAT(checkpoints(), ElementsAre("step-00000003"));
    EXPECT_TRUE(saved_weights() == newer);

    succeed(resume({"--steps", "7"}));
    EXPECT_FALSE(saved_weights() == newer);
  }
}

TEST_F(Saving, StepsAndNotFileTimesTellWhatIsNewest) {
  const auto touch_the_model = [&] {
    fs::last_write_time(out_ / "model/config.json", fs::file_time_type::clock::now() + std::chrono::hours(1));
  };
  succeed(weft(six_steps_with({"--steps", "2"})));
  succeed(weft_with_event({"train", "--resume", "--out", out_, "--steps", "6"}, hang_up));
  touch_the_model();
  EXPECT_THAT(exported(), HasSubstr("step-00000003 in"));
  make_of_first_release();
  EXPECT_THAT(exported(), HasSubstr("step-00000003 in"));

  // The model of a run that is being overwritten is older than any step of the new one.
  succeed(resume());
  succeed(weft_with_event(six_steps_with({"--overwrite"}), hang_up));
  touch_the_model();
  EXPECT_THAT(exported(), HasSubstr("step-00000001 in"));
  succeed(resume({"--steps", "2"}));
  EXPECT_THAT(exported(), HasSubstr("run/model in"));
}

TEST_F(Saving, AUsersModelOrLogIsRefusedEvenWithOverwrite) {
  fs::create_directory(out_);
  fs::copy(model_, out_ / "model");
  for (const Words& flags : {Words{}, Words{"--overwrite"}, Words{"--resume", "--overwrite"}})
    expect_mistake(run("train", flags), "model was not written by weft train");
  EXPECT_EQ(nn::entry_names(out_ / "model"), nn::entry_names(model_));

  fs::remove_all(out_ / "model");
  const std::string log = "{\"step\": 1, \"loss\": 2.5}\n";
  nn::write_text(out_ / "metrics.jsonl", log);
  expect_mistake(run("train", {"--overwrite"}), "metrics.jsonl was not written by weft train");
  EXPECT_EQ(nn::read_text(out_ / "metrics.jsonl"), log);

  fs::remove(out_ / "metrics.jsonl");
  succeed(run("train"));
  fs::remove_all(out_ / "model");
  fs::copy(model_, out_ / "model");
  expect_mistake(resume({"--steps", "3"}), "model was not written by weft train");
}

TEST_F(Saving, AUsersFilesOutlastTheModelAroundThem) {
  succeed(run("train"));
  make_of_first_release();
  fs::create_directory(out_ / "model.partial");
  for (const char* name : {"model/README.md", "model.partial/notes"}) nn::write_text(out_ / name, "mine");
  succeed(resume({"--steps", "3"}));
  nn::write_text(out_ / "model/tokenizer.json", "mine");
  succeed(run("train", {"--overwrite", "--model", byte_model(), "--data", file("a.txt", "Some text.")}));
  for (const char* name : {"model/README.md", "model.partial/notes", "model.kept-1/tokenizer.json"})
    EXPECT_EQ(nn::read_text(out_ / name), "mine");
  EXPECT_THAT(nn::entry_names(out_ / "model.kept-1"), ElementsAre("tokenizer.json"));
}

// The model of two steps with adapters on qwen3_moe_odd, and the held-out loss that its run logged.
TEST_F(Saving, VersionOneOfARecordAndOfALinkedBaseAreRead) {
  const nn::Path stored = test_data("run-model-v1");
  EXPECT_THAT(train::ModelRecord::read(stored).value(),
              testing::FieldsAre(2, ElementsAre("base", "config.json", "model.safetensors")));
  const std::string answer =
      succeed(run("eval", {"--model", stored, "--data", test_data("qwen3_moe_odd/batch.jsonl")}));
  EXPECT_NEAR(nn::Json::parse(answer, "eval")["loss"].number(), 4.13506607, 1e-4);
}

TEST_F(Saving, TheModelsFolderMayChangeOrVanishDuringTheRun) {
  const nn::Path source = folder_ / "source";
  const auto edit = [&] { nn::write_text(source / "tokenizer.json", "{}"); };
  const auto remove = [&] { fs::remove_all(source); };
  const std::string tokenizer = R"({"model": {"type": "BPE", "vocab": {"a": 0}}})";
  for (const std::function<void()>& harm : std::vector<std::function<void()>>{edit, remove}) {
    fs::remove_all(source);
    fs::copy(model_, source);
    nn::write_text(source / "tokenizer.json", tokenizer);
    succeed(weft_with_event({"train", "--model", source, "--data", data_, "--out", out_, "--steps", "2",
                             "--keep", "0", "--overwrite"},
                            harm));
    EXPECT_EQ(nn::read_text(out_ / "model/tokenizer.json"), tokenizer);
  }
}

TEST_F(Saving, AHangUpOrAClosedPipeSavesFirstButNotUnderNohup) {
  for (const int number : {SIGHUP, SIGPIPE}) {
    succeed(weft_with_event(six_steps_with({"--overwrite"}), [&] { std::raise(number); }));
    EXPECT_THAT(checkpoints(), ElementsAre("step-00000001"));
  }
  const auto usual = std::signal(SIGHUP, SIG_IGN);
  succeed(weft_with_event(six_steps_with({"--overwrite"}), hang_up));
  std::signal(SIGHUP, usual);
  EXPECT_EQ(logged("step").size(), 6);
}

TEST_F(Saving, BadDataOnOneRankMakesAllSaveFirst) {
  const std::string good_ids(200, '\0');
  for (const int ranks : {1, 2}) {
    for (const std::string flag : {"--data", "--eval-data"}) {
      fs::remove_all(out_);
      const std::string shared = file("shared.bin", good_ids);
      on_ranks(ranks, [&](const distributed::Communicator& world) {
        const std::string own = file("ids-" + std::to_string(world.rank()) + ".bin", good_ids);
        const auto spoil = [&] {
          if (world.rank() == ranks - 1) std::fstream(own) << std::string(good_ids.size(), '\xFF');
        };
        const Outcome outcome = weft_with_event(
            {"train", "--model", model_, "--out", out_, "--token-type", "u16", "--seq", "8", "--batch", "2",
             "--eval-every", "2", flag, own, flag == "--data" ? "--eval-data" : "--data", shared},
            spoil, world);
        EXPECT_EQ(outcome.status, 2);
        EXPECT_THAT(outcome.notes, HasSubstr("ids-" + std::to_string(ranks - 1) + ".bin"));
      });
      EXPECT_THAT(checkpoints(), ElementsAre("step-00000002")) << flag << " on " << ranks;
    }
  }
}

// A mount point can be neither renamed nor reached by a rename from beside it.
TEST_F(Saving, AnEmptyFolderIsFilledWhereItIs) {
  fs::create_directories(out_ / "lost+found");
  const auto inode = [&] {
    struct stat status{};
    EXPECT_EQ(stat(out_.c_str(), &status), 0);
    return status.st_ino;
  };
  const auto before = std::pair(inode(), fs::last_write_time(folder_.path()));
  succeed(weft({"quantize", "--model", model_, "--device", "cpu", "--experts", "nf4", "--out", out_}));
  EXPECT_EQ(std::pair(inode(), fs::last_write_time(folder_.path())), before);
  EXPECT_THAT(nn::entry_names(out_), ElementsAre("config.json", "lost+found", "model.safetensors"));
}

TEST(Interrupt, LeavesNoPartialFileOrFolder) {
  const TemporaryFolder folder;
  // Ranks that were threads may have left their handler.
  std::signal(SIGTERM, SIG_DFL);
  const auto interrupt_while_writing = [](const nn::Path& path) {
    nn::StagedFile file(path);
    file.write("unfinished");
    std::raise(SIGTERM);
    std::this_thread::sleep_for(std::chrono::seconds(20));
  };
  const auto write_file = [&] {
    const train::InterruptCleanup cleanup;
    interrupt_while_writing(folder / "tokens");
  };
  const auto write_folder = [&] {
    train::write_new_folder(folder / "model", [&](const nn::Path& to) {
      nn::write_text(to / "config.json", "{}");
      interrupt_while_writing(to / "model.safetensors");
    });
  };
  EXPECT_EXIT(write_file(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_EXIT(write_folder(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_THAT(nn::entry_names(folder.path()), testing::IsEmpty());
}

}  // namespace
}  // namespace weft::test
