// The command line alone: what it promises, and what it says of a mistake.
#include <absl/strings/str_split.h>

#include <map>
#include <set>

#include "weft/tests/train/program.h"

namespace weft::test {
namespace {

std::vector<Words> released_command_lines() {
  std::vector<Words> lines;
  std::istringstream text(nn::read_text(test_data("released-commands.txt")));
  for (std::string line; std::getline(text, line);) {
    if (!line.starts_with('#')) lines.push_back(absl::StrSplit(line, ' '));
  }
  return lines;
}

TEST(Arguments, EveryReleasedCommandLineIsAccepted) {
  for (const Words& words : released_command_lines())
    EXPECT_NO_THROW(train::parse_arguments(words)) << testing::PrintToString(words);
}

TEST(Arguments, EveryFlagInTheHelpIsAmongTheReleased) {
  std::map<std::string, std::set<std::string>> released;
  for (const Words& words : released_command_lines()) {
    if (!words.front().starts_with('-')) released[words.front()].insert(words.begin(), words.end());
  }
  // These take every flag of train.
  for (const char* command : {"finetune", "plan"})
    released[command].insert(released["train"].begin(), released["train"].end());
  EXPECT_GE(released.size(), 10);
  for (const auto& [command, flags] : released) {
    const Words help = absl::StrSplit(succeed(weft({command, "--help"})), absl::ByAnyChar(" ,\n"));
    for (const std::string& word : help) {
      // The one flag of another program, in an example.
      if (!word.starts_with("--") || word == "--help" || word == "--logdir") continue;
      EXPECT_TRUE(flags.contains(word)) << command << " " << word;
    }
  }
}

TEST(Arguments, AMistakeNamesTheWordAtFault) {
  expect_mistake(weft({}), "no command");
  expect_mistake(weft({"--model", "m", "train"}), "no command comes first");
  expect_mistake(weft({"trian"}), "unknown command 'trian'");
  expect_mistake(weft({"eval", "--model", "m"}), "--data is required (see weft eval --help)");
  expect_mistake(weft({"eval", "--modle", "m", "--data", "a"}), "unknown flag --modle");
  expect_mistake(weft({"eval", "--model", "m", "--data", ""}), "--data is empty");
  expect_mistake(weft({"generate", "--model", "m", "--prompt", "To", "be"}), "'be' is the value of no flag");
  expect_mistake(weft({"train", "--model", "m", "--data", "a", "--out", "--resume"}),
                 "--out needs a path, and is followed by --resume");
  expect_mistake(weft({"train", "--resume"}), "--resume needs --out");
  expect_mistake(weft({"export", "--out", "o"}), "RUN_DIR is required");
}

}  // namespace
}  // namespace weft::test
