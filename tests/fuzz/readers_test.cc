// A short, seeded run of the fuzzers' targets, with no need for libFuzzer.
#include <gtest/gtest.h>

#include <random>

#include "weft/dsl/error.h"
#include "weft/tests/fuzz/damage.h"
#include "weft/tests/fuzz/targets.h"

namespace weft::test {
namespace {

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
