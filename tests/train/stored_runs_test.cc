// A run that the first release stopped goes on in every later one. That takes more than the checkpoint's
// layout: its notes, the parameters' names, the data's fingerprint and the order of the rows must all hold.
#include <array>
#include <filesystem>

#include "weft/tests/train/runs.h"
#include "weft/train/data/reader.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

class StoredRuns : public Program {
 protected:
  nn::Path corpus_ = test_data("stopped-v1/corpus");
};

// Each has the checkpoint of step 2, and the log of all six steps.
TEST_F(StoredRuns, OfVersionOneGoOnAsTheyDid) {
  for (const char* name : {"decoder", "adapters", "hybrid"}) {
    out_ = folder_ / name;
    std::filesystem::copy(test_data("stopped-v1") / name, out_, std::filesystem::copy_options::recursive);
    const std::vector<double> unbroken = logged("loss");
    const Outcome outcome =
        weft({"train", "--resume", "--out", out_, "--model", out_ / "config.json", "--data", corpus_});
    succeed(outcome);
    EXPECT_THAT(outcome.notes, testing::HasSubstr("Resuming after step 2"));
    EXPECT_THAT(logged("loss"), testing::Pointwise(testing::DoubleNear(2e-4), unbroken)) << name;
  }
}

// The run with adapters has dropout, whose masks depend on the mesh.
TEST_F(StoredRuns, OfVersionOneGoOnWithExpertParallelism) {
  for (const char* experts : {"2", "4"}) {
    out_ = folder_ / experts;
    std::filesystem::copy(test_data("stopped-v1/decoder"), out_, std::filesystem::copy_options::recursive);
    const std::vector<double> unbroken = logged("loss");
    succeed_on(4, {"train", "--resume", "--out", out_, "--model", out_ / "config.json", "--data", corpus_,
                   "--ep", experts});
    EXPECT_THAT(logged("loss"), testing::Pointwise(testing::DoubleNear(2e-4), unbroken)) << experts;
  }
}

// Version 0.1 treated the hybrid model's position_bias otherwise than new runs do.
TEST_F(StoredRuns, KeepTheirParametersRolesThroughLaterCheckpoints) {
  const nn::Path stored = test_data("stopped-v1/hybrid");
  const auto resume = [&] {
    succeed(weft({"train", "--resume", "--out", out_, "--model", stored / "config.json", "--data", corpus_}));
    return logged("loss");
  };
  const auto expect_the_same_from_step_4 = [&](const std::vector<double>& unbroken) {
    for (const char* newer : {"model", "checkpoints/step-00000006"}) EXPECT_GT(remove_all(out_ / newer), 0);
    EXPECT_EQ(resume(), unbroken);
  };
  std::filesystem::copy(stored, out_, std::filesystem::copy_options::recursive);
  const std::vector<double> of_version_one = resume();
  expect_the_same_from_step_4(of_version_one);

  out_ = folder_ / "new";
  succeed(weft({"train", "--out", out_, "--model", stored / "config.json", "--data", corpus_, "--device=cpu",
                "--batch=4", "--seq=16", "--seed=5", "--optimizer=muon", "--lr=0.02", "--warmup=1",
                "--steps=6", "--save-every=2", "--keep=3"}));
  const std::vector<double> of_a_new_run = logged("loss");
  // The first loss shows that a seed still gives the same weights.
  EXPECT_NEAR(of_a_new_run.front(), of_version_one.front(), 1e-5);
  EXPECT_NE(of_a_new_run.back(), of_version_one.back());
  expect_the_same_from_step_4(of_a_new_run);
}

// The newest encoding reads its tokenizer and each of its records otherwise.
TEST_F(StoredRuns, OneOnChatsKeepsItsEncodingThroughEveryResume) {
  std::filesystem::copy(test_data("stopped-v1/chat"), out_, std::filesystem::copy_options::recursive);
  const std::vector<double> unbroken = logged("loss");
  const Words data = {"--tokenizer", out_ / "tokenizer", "--data", out_ / "corpus"};
  const auto on_data = [&](Words words) {
    words.insert(words.end(), data.begin(), data.end());
    return weft(words);
  };
  succeed(on_data({"train", "--resume", "--out", out_, "--model", out_ / "config.json"}));
  EXPECT_THAT(logged("loss"), testing::Pointwise(testing::DoubleNear(2e-4), unbroken));
  const Outcome again = weft({"train", "--resume", "--out", out_, "--steps", "7"});
  succeed(again);
  EXPECT_THAT(again.notes, testing::HasSubstr("Data: 8 records, 148 tokens"));
  const std::string newest = succeed(on_data({"tokenize", "--out", folder_ / "a.tokens"}));
  EXPECT_EQ(nn::Json::parse(newest, "")["documents"].integer(), 7);
}

// These are too large for a stored run, so the values are what version 0.1 gave.
TEST_F(StoredRuns, StreamsAndRawIdsKeepTheirFingerprintsAndOrder) {
  const train::Tokenizer bytes(1 << 16);
  train::CorpusReader reader(bytes, {.streamed_bytes = 1, .block_bytes = 16});
  const auto summary = [](train::ShuffledBatches batches) {
    std::vector<int32_t> firsts;
    for (int step = 0; step < 6; ++step) firsts.push_back(batches.next().ids.front());
    return std::pair(batches.fingerprint(), firsts);
  };
  const auto stream = [&](const auto& files) {
    return reader.stream(files, /*seq=*/4, /*batch_rows=*/9, /*seed=*/5).value();
  };
  EXPECT_THAT(summary(stream(std::array{corpus_ / "a.txt", corpus_ / "b.jsonl"})),
              testing::Pair("0cc5c1ca39bd4b35", ElementsAre(5, 108, 115, 32, 115, 32)))
      << "scattered";
  EXPECT_THAT(summary(stream(std::array{corpus_})),
              testing::Pair("a954b13f91e1ff66", ElementsAre(112, 5, 32, 109, 46, 101)))
      << "interleaved";

  // Long enough that only samples are hashed.
  std::string ids(3 << 20, '\0');
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<char>(i % 251);
  const train::Corpus raw =
      train::CorpusReader(bytes, {.raw_id_bytes = 2}).read(std::array{nn::Path(file("ids.bin", ids))});
  EXPECT_THAT(summary({{raw, /*seq=*/4}, /*batch_rows=*/9, /*seed=*/5}),
              testing::Pair("c0e29bdc14c44b54", ElementsAre(56025, 1798, 23386, 51142, 18760, 30068)));
}

}  // namespace
}  // namespace weft::test
