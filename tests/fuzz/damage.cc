#include "weft/tests/fuzz/damage.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

namespace weft::test {
namespace {

constexpr std::array kEdgeValues = {"0",    "1",          "-1",         "3",           "0.5",
                                    "1e99", "2147483647", "4294967296", "99999999999", "9223372036854774784",
                                    "null", "true",       "false",      "\"\"",        "[]",
                                    "{}"};

/// The strings, numbers and words of JSON text.
std::vector<std::string_view> scalars_of(std::string_view text) {
  const auto is_in_word = [](char byte) { return absl::ascii_isalnum(byte) || byte == '-' || byte == '.'; };
  std::vector<std::string_view> scalars;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (text[at] == '"') {
      end = std::min(text.find('"', end), text.size() - 1) + 1;
    } else if (is_in_word(text[at])) {
      while (end < text.size() && is_in_word(text[end])) ++end;
    } else {
      continue;
    }
    scalars.push_back(text.substr(at, end - at));
  }
  return scalars;
}

std::string with_another_value(std::string input, std::mt19937& random) {
  const std::vector<std::string_view> scalars = scalars_of(input);
  if (scalars.empty()) return input;
  const std::string_view old = scalars[random() % scalars.size()];
  const std::string other(random() % 4 == 0 ? scalars[random() % scalars.size()]
                                            : kEdgeValues.at(random() % kEdgeValues.size()));
  return input.replace(old.data() - input.data(), old.size(), other);
}

}  // namespace

std::string damaged(std::string input, std::mt19937& random) {
  const size_t at = random() % input.size();
  switch (random() % 6) {
    case 0: return input.erase(at, 1 + random() % 8);
    case 1: return input.replace(at, 1, 1, static_cast<char>(random()));
    case 2: return input.insert(at, input.substr(random() % input.size(), 16));
    default: return with_another_value(std::move(input), random);
  }
}

}  // namespace weft::test
