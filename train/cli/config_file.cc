#include "weft/train/cli/config_file.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

/// With the fewest digits that read back as the same number.
std::string shortest_spelling(double number) {
  if (is_whole(number, 0, 0x1p53)) return absl::StrCat(static_cast<int64_t>(number));
  std::array<char, 32> digits{};
  return {
      digits.data(),
      std::to_chars(digits.data(), digits.data() + digits.size(), number, std::chars_format::general).ptr};
}

/// As the command line would spell it. None for a table, a list or a date.
std::optional<std::string> word_of(const toml::node& value) {
  if (value.is_integer()) return absl::StrCat(value.as_integer()->get());
  if (value.is_floating_point()) return shortest_spelling(value.as_floating_point()->get());
  if (value.is_boolean()) return value.as_boolean()->get() ? "true" : "false";
  return value.value_exact<std::string>();
}

/// `place` starts a message.
std::vector<std::string> values_of(const toml::node& value, FlagForm form, const std::string& place) {
  const bool takes_several = form == FlagForm::list || form == FlagForm::commas;
  const auto read = [&](const toml::node& item) {
    std::optional<std::string> word = word_of(item);
    if (!word)
      throw FileError(place +
                      (takes_several ? " needs a value or a list of values" : " needs a single value"));
    if (word->find('\0') != std::string::npos) throw FileError(place + " holds a NUL");
    if (word->empty() && (takes_several || form == FlagForm::number)) throw FileError(place + " is empty");
    return *std::move(word);
  };
  if (form == FlagForm::toggle && !value.is_boolean()) throw FileError(place + " needs true or false");
  if (!takes_several || !value.is_array()) return {read(value)};
  std::vector<std::string> words;
  for (const toml::node& item : *value.as_array()) words.push_back(read(item));
  return form == FlagForm::commas ? std::vector{absl::StrJoin(words, ",")} : words;
}

std::string toml_value(const std::string& word, FlagForm form) {
  bool is_on = false;
  double number = 0;
  if (form == FlagForm::toggle && absl::SimpleAtob(word, &is_on)) return is_on ? "true" : "false";
  if (form == FlagForm::number && absl::SimpleAtod(word, &number)) return shortest_spelling(number);
  std::ostringstream text;
  text << toml::toml_formatter(toml::value(word), toml::format_flags::allow_unicode_strings);
  return text.str();
}

}  // namespace

Flags read_config_file(const nn::Path& path, const FlagRules& rules) {
  toml::table table;
  try {
    table = toml::parse(nn::read_text(path));
  } catch (const toml::parse_error& error) {
    throw FileError(
        absl::StrCat(path.string(), ":", error.source().begin.line, ": not valid TOML: ", error.what()));
  }
  Flags flags;
  for (const auto& [key, value] : table) {
    const std::string name(key.str());
    const std::string place = absl::StrCat(path.string(), ":", key.source().begin.line, ": ", name);
    const std::string flag = "--" + absl::StrReplaceAll(name, {{"_", "-"}});
    if (value.is_table()) throw FileError(place + " is a table: put its flags at the top level");
    if (!rules.contains(flag) || flag == "--config")
      throw FileError(place + " is no flag that the file can set");
    if (!flags.emplace(flag, values_of(value, rules.at(flag).form, place)).second)
      throw FileError(place + " comes twice");
  }
  return flags;
}

std::string config_file_text(const Flags& flags, const FlagRules& rules) {
  std::string text;
  for (const auto& [flag, words] : flags) {
    const FlagRule& rule = rules.at(flag);
    if (rule.on_resume == OnResume::forgotten || words == std::vector<std::string>{""}) continue;
    if (utf8::find_invalid(absl::StrJoin(words, " ")) != std::string::npos) {
      absl::StrAppend(&text, "# ", flag, " is left out, since its value is not UTF-8.\n");
      continue;
    }
    const std::string values = absl::StrJoin(words, ", ", [&](std::string* joined, const std::string& word) {
      *joined += toml_value(word, rule.form);
    });
    absl::StrAppend(&text, flag.substr(2), " = ", rule.form == FlagForm::list ? "[" + values + "]" : values,
                    "\n");
  }
  return text;
}

}  // namespace weft::train
