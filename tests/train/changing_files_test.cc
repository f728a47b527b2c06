// Files that change while a run reads them, and data whose size must not slow a run's start.
#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "weft/nn/io/safetensors.h"
#include "weft/tests/support/bytes.h"
#include "weft/tests/train/program.h"
#include "weft/train/data/reader.h"
#include "weft/train/model_source.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using train::CorpusReader;
using train::Tokenizer;

class ChangingFiles : public Program {
 protected:
  /// Keeps the file's identity, as `cp` does. A clock may not have moved since the first write.
  static void overwrite(const nn::Path& path, const std::string& content) {
    const fs::file_time_type before = fs::last_write_time(path);
    std::ofstream(path, std::ios::binary) << content;
    fs::last_write_time(path, before + std::chrono::seconds(1));
  }

  nn::Path token_file(const std::string& name, const std::string& text) {
    CorpusReader(Tokenizer(256)).write(std::array{nn::Path(file("a.txt", text))}, folder_ / name);
    return folder_ / name;
  }

  static train::ShuffledBatches batches_of(const nn::Path& path) {
    return {{CorpusReader(Tokenizer(256)).read(std::array{path}), /*seq=*/64}, /*batch_rows=*/8, /*seed=*/0};
  }

  static auto names(const std::string& name) { return HasSubstr(name + ": it has changed"); }

  std::string text_ = repeated("tide ", 20'000);
};

TEST_F(ChangingFiles, AnOverwrittenTokenFileIsNamed) {
  for (const std::string& other : {std::string("short"), repeated("wave ", 20'000)}) {
    train::ShuffledBatches batches = batches_of(token_file("a.tokens", text_));
    batches.next();
    overwrite(folder_ / "a.tokens", bytes_of(token_file("b.tokens", other)));
    EXPECT_THAT(message_of<FileError>([&] { batches.next(); }), names("a.tokens"));
  }
}

TEST_F(ChangingFiles, AFileThatWasMovedAndThenCutShortIsNamed) {
  train::ShuffledBatches batches = batches_of(token_file("a.tokens", text_));
  fs::rename(folder_ / "a.tokens", folder_ / "moved");
  batches.next();
  fs::resize_file(folder_ / "moved", 0);
  EXPECT_THAT(message_of<FileError>([&] { batches.next(); }), names("a.tokens"));
}

TEST_F(ChangingFiles, AMappedFileKeepsItsContentWhenARenameReplacesIt) {
  train::ShuffledBatches batches = batches_of(token_file("a.tokens", text_));
  token_file("a.tokens", "short");
  EXPECT_THAT(batches.next().ids, testing::Contains('d'));
}

TEST_F(ChangingFiles, OverwrittenWeightsAreNamed) {
  const nn::Path path = file("model.safetensors", bytes_of(model_ / "model.safetensors"));
  const nn::SafetensorsFile weights(path);
  fs::copy(model_ / "config.json", folder_.path());
  const nn::WeightSource read = train::ModelSource::open(folder_.path()).weights();
  overwrite(path, "");
  const Device device = Device::cpu();
  EXPECT_THAT(message_of<FileError>([&] { return weights.load("model.norm.weight", device); }),
              names("model.safetensors"));
  EXPECT_THAT(message_of<FileError>([&] { read("embedding", Tensor::empty({4}, f32, device), 0); }),
              names("model.safetensors"));
}

TEST_F(ChangingFiles, AnOverwrittenStreamIsNamedAndNotTakenForFaultyRecords) {
  const std::string other = repeated("wave ", 20'000);
  for (const auto& [before, after] : {std::pair(text_, other), std::pair(gzip(text_), gzip(other))}) {
    const nn::Path path = file("stream", before);
    auto batches = CorpusReader(Tokenizer(256), {.streamed_bytes = 0, .block_bytes = 64})
                       .stream(std::array{path}, /*seq=*/64, /*batch_rows=*/10'000, /*seed=*/0)
                       .value();
    batches.skip_faults([](const std::string& fault) { ADD_FAILURE() << fault; });
    overwrite(path, after);
    EXPECT_THAT(message_of<FileError>([&] { batches.next(); }), names("stream"));
  }
}

TEST_F(ChangingFiles, AnyOtherBusErrorStillEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const nn::MappedFile mapped(model_ / "config.json");
  EXPECT_DEATH(nn::read_mapped(mapped.bytes(), [] { std::raise(SIGBUS); }), "");
}

// With so many, a quadratic step would not end.
TEST(LargeInputs, TheCommandLineMayNameManyFiles) {
  Words words{"train", "--model", "moe-tiny", "--out", "run", "--data"};
  for (int index = 0; index < 40'000; ++index) words.push_back("/" + std::to_string(index));
  const auto arguments = std::get<train::TrainArguments>(train::parse_arguments(words));
  EXPECT_EQ(arguments.data.files.size(), 40'000);
  EXPECT_EQ(arguments.stated.at("--data").back(), "/39999");
}

TEST_F(Program, ASeqFarAboveTheDataCostsNothing) {
  const Outcome outcome = run("train", {"--seq", "16777216"});
  succeed(outcome);
  EXPECT_THAT(outcome.notes, testing::Not(HasSubstr("a step may need")));
}

}  // namespace
}  // namespace weft::test
