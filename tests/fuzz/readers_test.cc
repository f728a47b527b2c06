// A short, seeded run of the fuzzers' targets, with no need for libFuzzer.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "weft/dsl/error.h"
#include "weft/tests/fuzz/targets.h"

namespace weft::test {
namespace {

std::string damaged(std::string input, std::mt19937& random) {
  constexpr std::array kWords = {"0", "-", "1e99", "99999999999", "null", "\"", "[", "}", "\n", "\xFF"};
  const size_t at = random() % input.size();
  switch (random() % 4) {
    case 0: return input.erase(at, 1 + random() % 8);
    case 1: return input.replace(at, 1, 1, static_cast<char>(random()));
    case 2: return input.insert(at, input.substr(random() % input.size(), 16));
    default:
      return input.insert(std::min(input.find_first_of("0123456789", at), input.size()),
                          kWords.at(random() % kWords.size()));
  }
}

TEST(Readers, TakeADamagedFileOrRefuseItAsTheUsersMistake) {
  constexpr int kRounds = 200;
  std::mt19937 random(1);
  for (const auto& [name, target] : fuzz_targets()) {
    int refused = 0;
    for (int round = 0; round < kRounds; ++round) {
      const std::string input = damaged(target.seeds[round % target.seeds.size()], random);
      try {
        target.read(input);
      } catch (const UserError&) {
        ++refused;
      } catch (const std::exception& error) {
        ADD_FAILURE() << name << ": " << error.what() << " on " << testing::PrintToString(input);
      }
    }
    EXPECT_GT(refused, 0) << name;
    EXPECT_LT(refused, kRounds) << name;
  }
}

}  // namespace
}  // namespace weft::test
