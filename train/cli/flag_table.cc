#include "weft/train/cli/flag_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>

#include "weft/dsl/error.h"

namespace weft::train {
namespace {

/// CLI11 takes a word in brackets for a list, and would read the token [PAD] as PAD. So such a word goes
/// through it with a NUL at its end, which no word of a command line can hold.
std::string guarded(const std::string& word) { return word.ends_with(']') ? word + '\0' : word; }

std::string unguarded(std::string word) {
  if (word.ends_with('\0')) word.pop_back();
  return word;
}

std::vector<std::string> unguarded(std::vector<std::string> words) {
  for (std::string& word : words) word = unguarded(word);
  return words;
}

/// A shell variable that is not set leaves a flag with an empty value, or with the next flag for one.
void check_path(const std::string& flag, const std::string& path) {
  if (path.empty()) throw ValueError(flag + " is empty, needs a path");
  if (path.starts_with("--"))
    throw ValueError(absl::StrCat(flag, " needs a path, and is followed by ", path));
}

}  // namespace

Flag& Flag::on_resume(OnResume what) {
  rule_->on_resume = what;
  return *this;
}

Flag& Flag::required(bool is_required) {
  option_->required(is_required);
  return *this;
}

Flag& Flag::needs(const Flag& other) {
  option_->needs(other.option_);
  return *this;
}

Flag& Flag::excludes(const Flag& other) {
  option_->excludes(other.option_);
  rule_->excludes.insert(other.option_->get_name());
  other.rule_->excludes.insert(option_->get_name());
  return *this;
}

Flag& Flag::shows_default(const std::string& value) {
  option_->default_str(value);
  rule_->default_value = value;
  return *this;
}

Flag& Flag::describe(const std::string& help) {
  option_->description(help);
  return *this;
}

Flag FlagTable::declare(CLI::Option& option, FlagForm form) {
  return {option, rules_[option.get_name()] = {.form = form}};
}

Flag FlagTable::text(const std::string& name, const std::string& type, const std::string& help,
                     const std::function<void(const std::string&)>& store) {
  const auto read = [store](const std::string& word) { store(unguarded(word)); };
  return declare(*command_->add_option_function<std::string>(name, read, help)->take_last()->type_name(type),
                 FlagForm::value);
}

Flag FlagTable::word(const std::string& name, std::string& value, const std::string& type,
                     const std::string& help) {
  return text(name, type, help, [&value](const std::string& word) { value = word; }).shows_default(value);
}

Flag FlagTable::choice(const std::string& name, std::string& value, const std::string& choices,
                       const std::string& help) {
  const auto store = [name, choices, &value](const std::string& word) {
    const std::vector<std::string> allowed = absl::StrSplit(choices, '|');
    if (std::ranges::count(allowed, word) == 0)
      throw ValueError(absl::StrCat(name, " is '", word, "', needs one of ", choices));
    value = word;
  };
  return text(name, choices, help, store).shows_default(value);
}

Flag FlagTable::path(const std::string& name, nn::Path& path, const std::string& type,
                     const std::string& help) {
  return text(name, type, help, [name, &path](const std::string& word) {
    check_path(name, word);
    path = word;
  });
}

Flag FlagTable::toggle(const std::string& name, bool& value, const std::string& help) {
  Flag flag = declare(*command_->add_flag(name, value, help), FlagForm::toggle);
  flag.rule_->default_value = "false";
  return flag;
}

Flag FlagTable::commas(const std::string& name, const std::string& type, const std::string& help,
                       const std::function<void(const std::vector<std::string>&)>& store) {
  Flag flag = text(name, type, help, [store](const std::string& word) { store(absl::StrSplit(word, ',')); });
  flag.rule_->form = FlagForm::commas;
  return flag;
}

Flag FlagTable::list(const std::string& name, const std::string& type, const std::string& help,
                     const std::function<void(const std::vector<std::string>&)>& store) {
  const auto read = [store](const CLI::results_t& given) {
    store(unguarded(given));
    return true;
  };
  return declare(
      *command_->add_option(name, read, help)->expected(1, -1)->allow_extra_args()->type_name(type),
      FlagForm::list);
}

Flag FlagTable::words(const std::string& name, std::vector<std::string>& values, const std::string& type,
                      const std::string& help) {
  return list(name, type, help, [name, &values](const std::vector<std::string>& given) {
    if (std::ranges::count(given, "") > 0) throw ValueError(name + " has an empty value");
    values = given;
  });
}

Flag FlagTable::files(const std::string& name, std::vector<nn::Path>& files, const std::string& help) {
  return list(name, "FILE", help, [name, &files](const std::vector<std::string>& given) {
    for (const std::string& file : given) check_path(name, file);
    files.assign(given.begin(), given.end());
  });
}

void FlagTable::footer(const std::string& text) { command_->footer(text); }

Flag FlagTable::operator[](const std::string& name) { return {*command_->get_option(name), rules_.at(name)}; }

void FlagTable::remove(const std::string& name) {
  command_->remove_option(command_->get_option(name));
  rules_.erase(name);
}

std::string FlagTable::command() const { return command_->get_name(); }

Flags FlagTable::stated() const {
  Flags flags;
  for (const CLI::Option* option : command_->get_options()) {
    if (option->count() == 0) continue;
    std::vector<std::string>& values = flags[option->get_name()] = unguarded(option->reduced_results());
    // A resumed run may start in another folder.
    const bool is_path = option->get_type_name().starts_with("FILE") || option->get_type_name() == "DIR";
    if (!is_path || rules_.at(option->get_name()).on_resume == OnResume::forgotten) continue;
    for (std::string& value : values) {
      if (!value.empty()) value = std::filesystem::absolute(value);
    }
  }
  return flags;
}

CommandLine::CommandLine(const std::string& program, const std::string& description)
    : app_(std::make_shared<CLI::App>(description, program)) {
  app_->set_version_flag("--version", program + " " WEFT_VERSION);
  app_->get_formatter()->column_width(36);
  app_->require_subcommand(0, 1);
}

FlagTable& CommandLine::add_command(const std::string& name, const std::string& help) {
  return commands_.emplace_back(*app_->add_subcommand(name, help));
}

const FlagTable& CommandLine::find_command(std::span<const std::string> words) const {
  std::vector<std::string> names;
  for (const FlagTable& command : commands_) {
    names.push_back(command.command());
    if (!words.empty() && words.front() == names.back()) return command;
  }
  const bool is_named = !words.empty() && !words.front().starts_with('-');
  throw ValueError(
      absl::StrCat(is_named ? "unknown command '" + words.front() + "'" : "no command comes first",
                   ": use one of ", absl::StrJoin(names, ", "), " (see ", app_->get_name(), " --help)"));
}

CommandLine::Parsed CommandLine::parse(std::span<const std::string> words) {
  std::vector<std::string> reversed(words.size());
  std::ranges::transform(words, reversed.rbegin(), guarded);
  try {
    app_->parse(std::move(reversed));
  } catch (const CLI::CallForHelp&) {
    return {.answer = app_->help()};
  } catch (const CLI::CallForVersion& version) {
    return {.answer = absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    const FlagTable& command = find_command(words);
    const std::string hint = absl::StrCat(" (see ", app_->get_name(), " ", command.command(), " --help)");
    // A flag that is misspelled is also missing, and the spelling is what the user needs to hear of.
    if (const auto extras = unguarded(app_->get_subcommand(command.command())->remaining());
        !extras.empty()) {
      const std::string& extra = extras.front();
      throw ValueError(
          (extra.starts_with('-') ? "unknown flag " + extra : "'" + extra + "' is the value of no flag") +
          hint);
    }
    if (error.get_name() != "RequiredError" && error.get_name() != "RequiresError")
      throw ValueError(error.what() + hint);
    return {.command = &command, .missing = error.what() + hint};
  }
  return {.command = &find_command(words)};
}

Flags with_fallback(Flags flags, const Flags& fallback, const FlagRules& rules) {
  std::set<std::string> excluded;
  for (const auto& [name, rule] : rules) {
    if (flags.contains(name)) excluded.insert(rule.excludes.begin(), rule.excludes.end());
  }
  for (const auto& [name, values] : fallback) {
    if (!excluded.contains(name)) flags.try_emplace(name, values);
  }
  return flags;
}

std::vector<std::string> words_of(const Flags& flags) {
  std::vector<std::string> words;
  for (const auto& [name, values] : flags) {
    for (const std::string& value : values) {
      // An empty value means the default, and "--flag=" would take the next word.
      if (!value.empty()) words.push_back(name + "=" + value);
    }
  }
  return words;
}

}  // namespace weft::train
