// Declaring flags and reading them. A flag is declared once, with the variable that takes its value, its help
// and whether a resumed run may change it:
//
//     flags.number("--batch", train.batch, kSize, "Rows in a step").on_resume(OnResume::fixed);
//
// CLI11 does the parsing. It is slow to compile, so only flag_table.cc includes it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "weft/nn/io/path.h"
#include "weft/train/cli/number_range.h"  // IWYU pragma: export

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace weft::train {

/// Each flag's values, as in {"--data": {"/a.txt", "/b.txt"}}.
using Flags = std::map<std::string, std::vector<std::string>>;

/// What `--resume` does with a flag. One that is not stated again is taken from the checkpoint.
enum class OnResume : uint8_t {
  /// Another value is applied and reported.
  may_change,
  /// Another value is refused: the checkpoint's state, or its place in the data, would mean something else.
  fixed,
  /// Another value is refused if it gives the model other adapters or other quantized experts.
  adaptation,
  /// It is taken from the checkpoint only if the number of ranks is the same and no such flag is stated.
  mesh,
  /// It concerns one start of the program, and is not stored.
  forgotten
};

/// What a flag takes: one word, a number, nothing, several words, or one word with commas.
enum class FlagForm : uint8_t { value, number, toggle, list, commas };

/// What other code may know of a flag.
struct FlagRule {
  FlagForm form = FlagForm::value;
  OnResume on_resume = OnResume::may_change;
  /// Empty if there is none, or if it depends on the model.
  std::string default_value;
  /// The flags that cannot be given with it.
  std::set<std::string> excludes;
};
using FlagRules = std::map<std::string, FlagRule>;

/// A flag that has been declared.
class Flag {
 public:
  Flag(CLI::Option& option, FlagRule& rule) : option_(&option), rule_(&rule) {}

  Flag& on_resume(OnResume what);
  Flag& required(bool is_required = true);
  Flag& needs(const Flag& other);
  Flag& excludes(const Flag& other);
  Flag& shows_default(const std::string& value);
  Flag& describe(const std::string& help);

 private:
  friend class FlagTable;

  CLI::Option* option_;
  FlagRule* rule_;
};

/// The flags of one command. The variables must outlive it. When a flag comes twice the last one wins, so
/// that a script's flags can be overridden, but lists are joined.
class FlagTable {
 public:
  explicit FlagTable(CLI::App& command) : command_(&command) {}

  /// `type` stands for the value in the help. Values of type "FILE" or "DIR" are stated as absolute paths.
  Flag text(const std::string& name, const std::string& type, const std::string& help,
            const std::function<void(const std::string&)>& store);
  Flag word(const std::string& name, std::string& value, const std::string& type, const std::string& help);
  /// `choices` is as in "f32|bf16".
  Flag choice(const std::string& name, std::string& value, const std::string& choices,
              const std::string& help);
  Flag path(const std::string& name, nn::Path& path, const std::string& type, const std::string& help);
  Flag toggle(const std::string& name, bool& value, const std::string& help);
  /// One word, whose parts between commas go to `store`.
  Flag commas(const std::string& name, const std::string& type, const std::string& help,
              const std::function<void(const std::vector<std::string>&)>& store);
  Flag words(const std::string& name, std::vector<std::string>& values, const std::string& type,
             const std::string& help);
  Flag files(const std::string& name, std::vector<nn::Path>& files, const std::string& help);

  /// `value` is a number, or an optional one.
  template <class T>
  Flag number(const std::string& name, T& value, const Range& range, const std::string& help) {
    Flag flag = text(name, range.type, help, [name, &value, &range](const std::string& word) {
      value = read_number(name, word, range);
    });
    if constexpr (std::is_arithmetic_v<T>) flag.shows_default(absl::StrCat(value));
    flag.rule_->form = FlagForm::number;
    return flag;
  }

  /// Ends the command's help.
  void footer(const std::string& text);
  Flag operator[](const std::string& name);
  void remove(const std::string& name);

  [[nodiscard]] std::string command() const;
  [[nodiscard]] const FlagRules& rules() const { return rules_; }
  /// What the command line gave.
  [[nodiscard]] Flags stated() const;

 private:
  Flag declare(CLI::Option& option, FlagForm form);
  Flag list(const std::string& name, const std::string& type, const std::string& help,
            const std::function<void(const std::vector<std::string>&)>& store);

  CLI::App* command_;
  FlagRules rules_;
};

/// The commands of a program, each with its flags.
class CommandLine {
 public:
  struct Parsed {
    /// Null if `answer` is all that was asked for.
    const FlagTable* command = nullptr;
    /// To --help or --version.
    std::string answer;
    /// The complaint that a flag is missing, which another source of flags may still supply.
    std::string missing;
  };

  CommandLine(const std::string& program, const std::string& description);

  FlagTable& add_command(const std::string& name, const std::string& help);
  /// Stores each value in its variable. `words` follow the program's name. A mistake is a ValueError.
  Parsed parse(std::span<const std::string> words);

 private:
  /// The one that the first word names.
  [[nodiscard]] const FlagTable& find_command(std::span<const std::string> words) const;

  std::shared_ptr<CLI::App> app_;
  std::deque<FlagTable> commands_;
};

/// `flags`, and those of `fallback` that they neither have nor exclude.
Flags with_fallback(Flags flags, const Flags& fallback, const FlagRules& rules);

/// The words that state `flags` on a command line.
std::vector<std::string> words_of(const Flags& flags);

}  // namespace weft::train
