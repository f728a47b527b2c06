// The numbers that flags take, and how each is read and refused.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <cstdint>
#include <limits>
#include <string>

#include "weft/dsl/error.h"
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

}  // namespace weft::train
