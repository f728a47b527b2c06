#include "weft/jit/tune/result_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <utility>

#include "weft/dsl/error.h"

namespace weft::tune {
namespace {

constexpr const char* kFormat = "weft tuning results, version ";
constexpr int kVersion = 1;
/// Marks a whole file.
constexpr const char* kEnd = "end";

/// A reader drops the spaces around a field, so those that belong to it are escaped too.
std::string to_field(const std::string& value) {
  std::string field = absl::Utf8SafeCEscape(value);
  if (field.ends_with(' ')) field.replace(field.size() - 1, 1, "\\040");
  if (field.starts_with(' ')) field.replace(0, 1, "\\040");
  return field;
}

bool read_field(absl::string_view field, std::string* value) {
  return absl::CUnescape(absl::StripAsciiWhitespace(field), value);
}

/// What is wrong with the first line, or "".
std::string header_problem(absl::string_view line) {
  int version = 0;
  if (!absl::ConsumePrefix(&line, kFormat) || !absl::SimpleAtoi(line, &version) || version < 1)
    return absl::StrCat("it does not start with '", kFormat, kVersion, "'");
  if (version <= kVersion) return "";
  return absl::StrCat("version ", version, " needs a newer Weft; this one reads version ", kVersion);
}

}  // namespace

std::string to_line(const Result& result) {
  return absl::StrCat(to_field(result.device), "\t", to_field(result.key), "\t",
                      to_field(result.configuration));
}

std::optional<Result> from_line(std::string_view line) {
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(line.data(), line.size()), '\t');
  Result result;
  if (fields.size() == 3 && read_field(fields[0], &result.device) && read_field(fields[1], &result.key) &&
      read_field(fields[2], &result.configuration)) {
    return result;
  }
  return std::nullopt;
}

std::string to_text(const std::vector<Result>& results) {
  std::string text = absl::StrCat(kFormat, kVersion, "\n");
  for (const Result& result : results) absl::StrAppend(&text, to_line(result), "\n");
  return absl::StrCat(text, kEnd, "\n");
}

std::vector<Result> from_text(std::string_view text, const std::string& origin) {
  std::vector<Result> found;
  bool started = false;
  bool ended = false;
  int number = 0;
  const auto refuse = [&](const std::string& problem) {
    return ValueError(absl::StrCat(origin, ", line ", number, ": ", problem));
  };
  for (absl::string_view line :
       absl::StrSplit(absl::StripPrefix({text.data(), text.size()}, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty()) continue;
    if (ended) throw refuse("there is text after the end");
    if (!std::exchange(started, true)) {
      if (const std::string problem = header_problem(line); !problem.empty()) throw refuse(problem);
    } else if (line == kEnd) {
      ended = true;
    } else if (const std::optional<Result> result = from_line({line.data(), line.size()})) {
      found.push_back(*result);
    } else {
      throw refuse("a result needs a device, a problem and a configuration, between tabs");
    }
  }
  if (!ended) throw refuse(absl::StrCat("it is cut short: the last line needs to be '", kEnd, "'"));
  return found;
}

}  // namespace weft::tune
