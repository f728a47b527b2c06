// The kinds of value that flags take, and how each is read and refused. CLI11 is slow to compile, so only
// arguments.cc includes this.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/nn/models/config.h"

namespace weft::train {

/// The numbers that a flag takes.
struct Range {
  /// For the help, and for an error.
  const char* type;
  const char* words;
  bool (*holds)(double);
};

inline constexpr double kLargest = std::numeric_limits<float>::max();
inline constexpr double kLeast = std::numeric_limits<float>::min();

constexpr bool is_whole(double x, double least, double most) {
  return x >= least && x <= most && x == static_cast<double>(static_cast<int64_t>(x));
}

inline constexpr Range kSize{"N", "a whole number from 1 to 16777216",
                             [](double x) { return is_whole(x, 1, nn::ModelConfig::kMaxSize); }};
inline constexpr Range kRanks{"N", "a whole number from 1 to 16384",
                              [](double x) { return is_whole(x, 1, 16384); }};
inline constexpr Range kCount{"N", "a whole number from 1 to 2^53",
                              [](double x) { return is_whole(x, 1, 0x1p53); }};
inline constexpr Range kWhole{"N", "a whole number from 0 to 2^53",
                              [](double x) { return is_whole(x, 0, 0x1p53); }};
inline constexpr Range kPositive{"X", "a number above 0",
                                 [](double x) { return x >= kLeast && x <= kLargest; }};
inline constexpr Range kWeight{"X", "a number from 0 up", [](double x) { return x >= 0 && x <= kLargest; }};
inline constexpr Range kShare{"X", "a number from 0 to 1", [](double x) { return x >= 0 && x <= 1; }};
inline constexpr Range kMass{"X", "a number above 0 and at most 1", [](double x) { return x > 0 && x <= 1; }};
inline constexpr Range kRate{"X", "a number from 0 to below 1",
                             [](double x) { return x >= 0 && static_cast<float>(x) < 1; }};
inline constexpr Range kBeta{"X", "two numbers from 0 to below 1, as in 0.9,0.95", kRate.holds};

/// Counts are read as reals too, so that 1e4 and 5.0 are steps, and 010 is ten.
inline double read_number(const std::string& flag, const std::string& text, const Range& range) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && range.holds(value)) return value;
  throw ValueError(absl::StrCat(flag, " is '", text, "', needs ", range.words));
}

/// When a flag comes twice the last one wins, so that a script's flags can be overridden.
inline CLI::Option* add_text(CLI::App& command, const std::string& flag, const std::string& help,
                             const std::function<void(const std::string&)>& store) {
  return command.add_option_function<std::string>(flag, store, help)->take_last();
}

template <class T>
CLI::Option* add_number(CLI::App& command, const std::string& flag, T& value, const Range& range,
                        const std::string& help) {
  const auto store = [flag, &value, &range](const std::string& text) {
    value = read_number(flag, text, range);
  };
  CLI::Option* option = add_text(command, flag, help, store)->type_name(range.type);
  if constexpr (std::is_arithmetic_v<T>) option->default_str(absl::StrCat(value));
  return option;
}

inline CLI::Option* add_word(CLI::App& command, const std::string& flag, std::string& value,
                             const std::string& type, const std::string& help) {
  return add_text(command, flag, help, [&value](const std::string& text) { value = text; })
      ->type_name(type)
      ->default_str(value);
}

/// `choices` is as in "f32|bf16".
inline CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::string& value,
                               const std::string& choices, const std::string& help) {
  const auto store = [flag, choices, &value](const std::string& text) {
    const std::vector<std::string> allowed = absl::StrSplit(choices, '|');
    if (std::ranges::count(allowed, text) == 0)
      throw ValueError(absl::StrCat(flag, " is '", text, "', needs one of ", choices));
    value = text;
  };
  return add_text(command, flag, help, store)->type_name(choices)->default_str(value);
}

/// A shell variable that is not set leaves a flag with an empty value, or with the next flag for one.
inline void check_path(const std::string& flag, const std::string& path) {
  if (path.empty()) throw ValueError(flag + " is empty, needs a path");
  if (path.starts_with("--"))
    throw ValueError(absl::StrCat(flag, " needs a path, and is followed by ", path));
}

/// `type` is "FILE" or "DIR".
inline CLI::Option* add_path(CLI::App& command, const std::string& flag, nn::Path& path,
                             const std::string& type, const std::string& help) {
  const auto store = [flag, &path](const std::string& text) {
    check_path(flag, text);
    path = text;
  };
  return add_text(command, flag, help, store)->type_name(type);
}

inline CLI::Option* add_files(CLI::App& command, const std::string& flag, std::vector<nn::Path>& files,
                              const std::string& help) {
  const auto store = [flag, &files](const CLI::results_t& names) {
    for (const std::string& name : names) check_path(flag, name);
    files.assign(names.begin(), names.end());
    return true;
  };
  return command.add_option(flag, store, help)->expected(1, -1)->allow_extra_args()->type_name("FILE");
}

}  // namespace weft::train
