#include "weft/jit/tune/results.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/cache/disk_cache.h"

namespace weft::tune {
namespace {

constexpr const char* kFormat = "weft tuning results, version ";
constexpr const char* kVersion = "1";
/// Marks a whole file.
constexpr const char* kEnd = "end";

/// Three fields between tabs, with C's escapes.
std::string to_line(const Result& result) {
  return absl::StrCat(absl::Utf8SafeCEscape(result.device), "\t", absl::Utf8SafeCEscape(result.key), "\t",
                      absl::Utf8SafeCEscape(result.configuration));
}

std::optional<Result> from_line(absl::string_view line) {
  const std::vector<absl::string_view> fields = absl::StrSplit(line, '\t');
  Result result;
  if (fields.size() == 3 && absl::CUnescape(fields[0], &result.device) &&
      absl::CUnescape(fields[1], &result.key) && absl::CUnescape(fields[2], &result.configuration)) {
    return result;
  }
  return std::nullopt;
}

std::vector<Result> parse(std::string_view text, const std::string& origin) {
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
    if (!std::exchange(started, true)) {
      if (!absl::ConsumePrefix(&line, kFormat))
        throw refuse(absl::StrCat("it does not start with '", kFormat, kVersion, "'"));
      if (line != kVersion)
        throw refuse(
            absl::StrCat("version ", line, " needs a newer Weft; this one reads version ", kVersion));
    } else if (line == kEnd && !ended) {
      ended = true;
    } else if (const std::optional<Result> result = from_line(line); result && !ended) {
      found.push_back(*result);
    } else {
      throw refuse(ended ? "there is text after the end"
                         : "a result needs a device, a problem and a configuration, between tabs");
    }
  }
  if (!ended) throw refuse(absl::StrCat("it is cut short: the last line needs to be '", kEnd, "'"));
  return found;
}

struct Table {
  std::mutex mutex;
  /// By key, and then device.
  std::map<std::pair<std::string, std::string>, std::string> configurations;
  std::atomic<bool> adopted = false;

  Table() {
    for (const std::string& line : jit::load_records()) {
      if (const std::optional<Result> result = from_line(line)) add(*result);
    }
  }

  void add(const Result& result) { configurations[{result.key, result.device}] = result.configuration; }
};

Table& table() {
  static Table instance;
  return instance;
}

}  // namespace

std::vector<Result> results() {
  const std::scoped_lock lock(table().mutex);
  std::vector<Result> all;
  for (const auto& [problem, configuration] : table().configurations)
    all.push_back({problem.second, problem.first, configuration});
  return all;
}

std::optional<std::string> find_result(const std::string& device, const std::string& key) {
  const std::scoped_lock lock(table().mutex);
  const auto found = table().configurations.find({key, device});
  return found == table().configurations.end() ? std::nullopt : std::optional(found->second);
}

bool has_results(const std::string& name) {
  const std::scoped_lock lock(table().mutex);
  if (table().configurations.empty()) return false;
  const std::string prefix = name + " ";
  const auto next = table().configurations.lower_bound({prefix, ""});
  return next != table().configurations.end() && next->first.first.starts_with(prefix);
}

void store_result(const Result& result) {
  const std::scoped_lock lock(table().mutex);
  table().add(result);
  jit::store_record(to_line({result.device, result.key}), to_line(result));
}

std::string export_results() {
  std::string text = absl::StrCat(kFormat, kVersion, "\n");
  for (const Result& result : results()) absl::StrAppend(&text, to_line(result), "\n");
  return absl::StrCat(text, kEnd, "\n");
}

size_t import_results(std::string_view text, const std::string& origin) {
  const std::vector<Result> found = parse(text, origin);
  for (const Result& result : found) store_result(result);
  return found.size();
}

void adopt_results(std::string_view text) {
  const std::vector<Result> found = parse(text, "the adopted tuning results");
  const std::scoped_lock lock(table().mutex);
  table().configurations.clear();
  for (const Result& result : found) table().add(result);
  table().adopted = true;
}

bool has_adopted_results() { return table().adopted; }

CacheSummary cache_summary() {
  CacheSummary summary{.folder = jit::cache_folder().string()};
  for (const jit::CacheFile& file : jit::code_files()) {
    ++summary.compiled_kernels;
    summary.bytes += file.bytes;
  }
  return summary;
}

std::string cache_problem() { return jit::write_problem(); }

void clear_cache() {
  const std::scoped_lock lock(table().mutex);
  table().configurations.clear();
  table().adopted = false;
  jit::remove_entries();
}

}  // namespace weft::tune
