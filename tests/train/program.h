// Runs the weft program in this process, as a user would.
#pragma once

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "weft/nn/io/files.h"
#include "weft/nn/io/json.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/train/cli/commands.h"

namespace weft::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string results;
  std::string notes;
};

inline Outcome weft(const Words& words) {
  std::ostringstream results;
  std::ostringstream notes;
  const int status = train::run_program(words, {results, notes});
  return {status, results.str(), notes.str()};
}

inline std::string succeed(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.notes;
  return outcome.results;
}

inline void expect_mistake(const Outcome& outcome, const std::string& cause) {
  EXPECT_EQ(outcome.status, 2) << outcome.notes;
  EXPECT_EQ(outcome.results, "");
  EXPECT_THAT(outcome.notes, testing::AllOf(testing::StartsWith("weft: "), testing::HasSubstr(cause)));
  EXPECT_EQ(std::ranges::count(outcome.notes, '\n'), 1) << outcome.notes;
}

class Program : public testing::Test {
 protected:
  /// Runs a command on the reference model and its batch. Later flags override those.
  [[nodiscard]] Outcome run(const std::string& command, const Words& more = {}) const {
    Words words{command, "--model", model_, "--device", "cpu"};
    if (command != "generate" && std::ranges::count(more, "--data") == 0)
      words.insert(words.end(), {"--data", data_});
    if (command == "train") words.insert(words.end(), {"--out", out_, "--steps", "2"});
    words.insert(words.end(), more.begin(), more.end());
    return weft(words);
  }

  [[nodiscard]] std::vector<double> logged(const std::string& key) const {
    std::istringstream lines(nn::read_text(out_ / "metrics.jsonl"));
    std::vector<double> values;
    for (std::string line; std::getline(lines, line);)
      values.push_back(nn::Json::parse(line, "metrics")[key].number_or(-1));
    return values;
  }

  [[nodiscard]] std::string file(const std::string& name, const std::string& content) const {
    nn::write_text(folder_ / name, content);
    return folder_ / name;
  }

  /// The reference's sizes, with room for bytes and no weights.
  [[nodiscard]] std::string byte_model() const {
    return file("config.json", nn::Json::read(model_ / "config.json").with("vocab_size", "256").dump());
  }

  TemporaryFolder folder_;
  nn::Path model_ = test_data("qwen3_moe");
  nn::Path data_ = model_ / "batch.jsonl";
  nn::Path out_ = folder_ / "run";
  nn::Json expected_ = nn::Json::read(model_ / "expected.json");
};

}  // namespace weft::test
