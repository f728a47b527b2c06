// Which records are trained on, and in what shares: long records, held-out shares, weights and preferences.
#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "weft/tests/support/bytes.h"
#include "weft/tests/train/chat_folder.h"
#include "weft/tests/train/runs.h"
#include "weft/train/cli/loaded_data.h"
#include "weft/train/data/reader.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using train::kIgnored;

class DataSelection : public ChatFolder {
 protected:
  /// Records of the two ids `first` and a serial number.
  static std::string numbered(int first, int count) {
    std::string records;
    for (int index = 0; index < count; ++index)
      records += "{\"input_ids\": [" + std::to_string(first) + ", " + std::to_string(index) + "]}\n";
    return records;
  }

  [[nodiscard]] train::LoadedData load(const train::DataArguments& data, int64_t seq,
                                       uint64_t seed = 0) const {
    train::ModelSource source = train::ModelSource::open(model_);
    source.set_seq(seq);
    return train::LoadedData::load(data, source, train::Tokenizer(264, tokenizer_),
                                   {.batch_rows = 4, .seed = seed});
  }

  static train::Batch all_of(const train::PackedRows& rows) {
    std::vector<int64_t> numbers(rows.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    return rows.batch(numbers);
  }

  static std::multiset<int32_t> targets_of(const train::PackedRows& rows) {
    const std::vector<int32_t> labels = all_of(rows).labels;
    std::multiset<int32_t> targets(labels.begin(), labels.end());
    targets.erase(kIgnored);
    return targets;
  }

  /// Of 4, 9 and 12 tokens.
  std::string uneven_ =
      "{'prompt': 'Q', 'completion': 'ab'}\n{'prompt': 'QQQQ', 'completion': 'cdef'}\n"
      "{'prompt': 'QQQQQQQQQ', 'completion': 'gh'}\n";
};

TEST_F(DataSelection, TheCountsAreThoseOfTheRowsThatAreTrainedOn) {
  struct Case {
    const char* long_rows;
    int64_t records, tokens, targets, cut;
    std::vector<std::string> warnings;
  };
  for (const Case& expected : {Case{"split", 3, 25, 11, 2, {"split_from_prompt 2"}},
                               Case{"truncate", 2, 10, 5, 1, {"truncated 1", "truncated_to_nothing 1"}},
                               Case{"drop", 1, 4, 3, 0, {"too_long 2"}}}) {
    SCOPED_TRACE(expected.long_rows);
    const Words flags = {"--seq", "6", "--batch", "1", "--long-rows", expected.long_rows};
    const nn::Json report = inspect(uneven_, flags);
    EXPECT_EQ(report["records"].integer(), expected.records);
    EXPECT_EQ(report["tokens"].integer(), expected.tokens);
    EXPECT_EQ(report["targets"].integer(), expected.targets);
    EXPECT_EQ(report["cut"].integer(), expected.cut);
    EXPECT_EQ(report["left_out"].integer(), 3 - expected.records);
    EXPECT_EQ(warnings(report), expected.warnings);
    EXPECT_EQ(report["lengths"],
              nn::Json::parse(json("{'min': 4, 'p50': 9, 'p90': 12, 'p99': 12, 'max': 12}"), ""));
    const train::LoadedData data = load({.files = {data_}, .long_rows = expected.long_rows}, 6);
    EXPECT_EQ(all_of(data.sources.front()).targets(), expected.targets);
    EXPECT_EQ(report["steps_per_epoch"].integer(), data.batches.rows());
  }
}

TEST_F(DataSelection, TrainPrintsTheCountsAndWarnsOfAnswersWithoutTheirPrompt) {
  EXPECT_THAT(on(uneven_, "train", {"--seq", "6"}).notes,
              testing::AllOf(HasSubstr("Data: 3 records, 25 tokens, 11 targets; 2 cut, 0 left out"),
                             HasSubstr("warning: in 2 records, the text is longer than --seq")));
  expect_mistake(on(uneven_, "train", {"--seq", "3", "--long-rows", "drop"}),
                 "in 3 records, the text is longer than --seq");
}

TEST_F(DataSelection, InspectMarksTheTargetsAndKeepsControlCharactersFromTheTerminal) {
  const std::string shown = succeed(
      on("{'prompt': 'a\\u001b[2J\\u009b', 'completion': 'b'}\n" + uneven_, "inspect", {"--rows", "2"}));
  EXPECT_THAT(shown, testing::EndsWith("a\\x1B[2J\\x9B⟦b<|eos|>⟧\n\n--- Record 2: 4 tokens\nQ⟦ab<|eos|>⟧\n"));
}

TEST_F(DataSelection, ATextFileIsSplitWhateverBecomesOfLongRecords) {
  const std::vector<nn::Path> files = {file("a.jsonl", json("{'text': 'abcdefgh'}")),
                                       file("b.txt", repeated("x", 99))};
  EXPECT_EQ(all_of(load({.files = files, .long_rows = "truncate"}, 4).sources.front()).targets(), 3 + 100);
  train::CorpusReader reader(train::Tokenizer(256), {.streamed_bytes = 0, .block_bytes = 16});
  EXPECT_EQ(reader.stream(files, 4, 1000, 0, train::LongRows::drop).value().next().targets(), 99);
}

TEST_F(DataSelection, TheSeedAloneChoosesTheHeldOutRecords) {
  const train::DataArguments data{.files = {file("a.jsonl", numbered(1, 200))}, .held_out_share = 0.1};
  const train::LoadedData loaded = load(data, 2);
  const std::multiset<int32_t> held = targets_of(*loaded.held_out);
  EXPECT_EQ(held.size(), 20);
  EXPECT_EQ(loaded.counts.records(), 180);
  std::multiset<int32_t> all = targets_of(loaded.sources.front());
  all.insert(held.begin(), held.end());
  EXPECT_EQ(all, targets_of(load({.files = data.files}, 2).sources.front()));
  EXPECT_EQ(targets_of(*load(data, 64).held_out), held);
  EXPECT_NE(targets_of(*load(data, 2, /*seed=*/1).held_out), held);
  expect_mistake(on("{'text': 'abc'}", "train", {"--eval-split", "0.5"}), "the data has 1");
}

TEST_F(DataSelection, EachSourceFillsItsShareOfTheBatchesFromAnyStep) {
  const train::DataArguments data{.files = {file("a.jsonl", numbered(1, 7)), file("b.jsonl", numbered(2, 90)),
                                            file("c.jsonl", numbered(3, 3))},
                                  .weights = {5, 2, 1}};
  train::LoadedData loaded = load(data, 2);
  EXPECT_EQ(loaded.steps_in_an_epoch(4), 25);
  std::vector<std::vector<int32_t>> steps;
  std::array<int, 4> rows{};
  for (int step = 0; step < 20; ++step) {
    const std::vector<int32_t>& ids = steps.emplace_back(loaded.batches.next().ids);
    for (size_t at = 0; at < ids.size(); at += 2) ++rows.at(ids[at]);
  }
  EXPECT_THAT(rows, ElementsAre(0, 50, 20, 10));
  for (const int step : {13, 0, 7}) {
    loaded.batches.seek(step);
    EXPECT_EQ(loaded.batches.next().ids, steps[step]);
  }
  expect_mistake(on(numbered(1, 2), "inspect", {"--data-weights", "1,2"}), "--data-weights has 2 weights");
}

TEST_F(DataSelection, WeightsDoNotChangeWhichRecordsAreHeldOut) {
  train::DataArguments data{.files = {file("a.jsonl", numbered(1, 30)), file("b.jsonl", numbered(2, 20))},
                            .held_out_share = 0.2};
  const train::LoadedData plain = load(data, 2);
  data.weights = {1, 3};
  const train::LoadedData weighted = load(data, 2);
  EXPECT_EQ(all_of(*weighted.held_out).ids, all_of(*plain.held_out).ids);
  std::multiset<int32_t> trained = targets_of(weighted.sources[0]);
  trained.merge(targets_of(weighted.sources[1]));
  EXPECT_EQ(trained, targets_of(plain.sources.front()));
}

TEST_F(DataSelection, AResumedRunKeepsItsSelectionOnAnyMesh) {
  const Words flags = {"--data",
                       file("a.jsonl", numbered(1, 30)),
                       file("b.jsonl", json(uneven_)),
                       "--data-weights",
                       "2,1",
                       "--eval-split",
                       "0.2",
                       "--long-rows",
                       "truncate",
                       "--seq",
                       "6",
                       "--batch",
                       "2",
                       "--eval-every",
                       "1",
                       "--schedule",
                       "constant",
                       "--steps"};
  const auto train = [&](const char* steps) {
    Words words = flags;
    words.insert(words.end(), {steps, "--overwrite"});
    succeed(on("", "train", words));
  };
  train("5");
  const std::pair unbroken(logged("loss"), logged("eval_loss"));
  EXPECT_THAT(unbroken.second, testing::Each(testing::Gt(0)));
  train("2");
  for (const Words& change :
       {Words{"--eval-split", "0.3"}, Words{"--data-weights", "1,1"}, Words{"--long-rows", "drop"}})
    expect_mistake(weft({"train", "--resume", "--out", out_, change[0], change[1]}), change[0] + " was");
  succeed(weft({"train", "--resume", "--out", out_, "--steps", "5"}));
  EXPECT_EQ(std::pair(logged("loss"), logged("eval_loss")), unbroken);

  train("2");
  succeed_on(2, {"train", "--resume", "--out", out_, "--steps", "5"});
  EXPECT_THAT(logged("loss"), testing::Pointwise(testing::DoubleNear(1e-4), unbroken.first));
  EXPECT_THAT(logged("eval_loss"), testing::Pointwise(testing::DoubleNear(1e-4), unbroken.second));
}

class Preferences : public DataSelection {
 protected:
  /// Each document, with a dot for each token that has no target.
  [[nodiscard]] std::vector<std::string> targets(const std::string& records, int64_t seq = 64,
                                                 const char* long_rows = "split") const {
    const train::LoadedData data =
        load({.files = {file("a.jsonl", json(records))}, .long_rows = long_rows, .objective = "dpo"}, seq);
    const train::Batch batch = all_of(data.sources.front());
    const train::Tokenizer tokenizer(264, tokenizer_);
    std::vector<std::string> texts(batch.documents.size() - 1);
    for (size_t index = 0; index < texts.size(); ++index) {
      for (int64_t at = batch.documents[index]; at < batch.documents[index + 1]; ++at)
        texts[index] += batch.labels[at] == kIgnored ? "." : tokenizer.bytes(batch.labels[at]);
    }
    return texts;
  }
};

TEST_F(Preferences, EachShapeGivesThePromptWithTheChosenAndThenTheRejectedAnswer) {
  EXPECT_THAT(targets("{'prompt': 'QQ', 'chosen': 'a', 'rejected': 'bc'}"),
              ElementsAre(".a<|eos|>.", ".bc<|eos|>."));
  EXPECT_THAT(targets("{'prompt_ids': [1, 2], 'chosen_ids': [97], 'rejected_ids': [98, 99]}"),
              ElementsAre(".a.", ".bc."));
  use_template("{% for m in messages %}{{ m.content }}<|end|>{% endfor %}");
  const std::string prompt =
      "{'role': 'user', 'content': 'P'}, {'role': 'assistant', 'content': 'B'}, {'role': 'user', 'content': "
      "'Q'}";
  const std::string chosen = "{'role': 'assistant', 'content': 'a'}";
  const std::string rejected = "{'from': 'gpt', 'value': 'b'}";
  for (const std::string& record :
       {"{'prompt': [" + prompt + "], 'chosen': [" + chosen + "], 'rejected': 'b'}",
        "{'prompt': 'Q', 'chosen': [" + prompt + ", " + chosen + "], 'rejected': [" + prompt + ", " +
            rejected + "]}",
        "{'conversations': [" + prompt + "], 'chosen': " + chosen + ", 'rejected': " + rejected + "}"}) {
    EXPECT_THAT(targets(record), ElementsAre(".....a<|end|>.", ".....b<|end|>.")) << record;
  }
  EXPECT_THAT(message_of<FileError>([&] { return targets("{'text': 'a'}"); }), HasSubstr("needs `chosen`"));
}

TEST_F(Preferences, APairThatDoesNotFitARowIsDroppedOrTruncated) {
  const std::string records =
      "{'prompt': 'Q', 'chosen': 'a', 'rejected': 'b'}\n{'prompt': 'Q', 'chosen': 'cdefghi', 'rejected': "
      "'j'}";
  EXPECT_THAT(targets(records, 8), ElementsAre("a<|eos|>.", "b<|eos|>."));
  EXPECT_THAT(targets(records, 8, "truncate"), ElementsAre("a<|eos|>.", "b<|eos|>.", "cdef.", "j<|eos|>."));
}

TEST_F(Preferences, PairsStayTogetherAcrossBlocksAndInTheHeldOutShare) {
  std::string records;
  for (int index = 0; index < 900; ++index)
    records += json("{'prompt_ids': [" + std::to_string(index % 250) +
                    "], 'chosen_ids': [1, 1], 'rejected_ids': [2, 2, 2]}\n");
  const train::LoadedData data =
      load({.files = {file("a.jsonl", records)}, .held_out_share = 0.1, .objective = "dpo"}, 8);
  for (const auto& [rows, count] : {std::pair(data.sources.front(), 810), std::pair(*data.held_out, 90)}) {
    ASSERT_EQ(rows.size(), count);
    const std::vector<int32_t> ids = all_of(rows).ids;
    for (auto row = ids.begin(); row != ids.end(); row += 7)
      ASSERT_THAT(std::vector(row, row + 7), ElementsAre(*row, 1, 1, *row, 2, 2, 2));
  }
}

}  // namespace
}  // namespace weft::test
