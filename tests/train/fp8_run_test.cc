#include <vector>

#include "weft/tests/train/program.h"

namespace weft::test {
namespace {

TEST_F(Program, AnFp8RunLearnsAndResumesBitForBit) {
  for (const Words& more : {Words{}, Words{"--lora-rank", "4", "--recompute", "--dtype", "bf16"}}) {
    const auto train = [&](Words flags) {
      flags.insert(flags.end(), more.begin(), more.end());
      flags.insert(flags.end(), {"--schedule", "constant", "--warmup", "0", "--lr", "3e-3"});
      succeed(run("train", flags));
      return logged("loss");
    };
    const std::vector<double> exact = train({"--overwrite", "--steps", "6"});
    const std::vector<double> whole = train({"--overwrite", "--steps", "6", "--fp8"});
    EXPECT_NE(whole, exact);
    EXPECT_LT(whole.back(), (exact.front() + exact.back()) / 2);
    train({"--overwrite", "--steps", "3", "--fp8"});
    EXPECT_EQ(train({"--resume", "--steps", "6"}), whole);
  }
}

}  // namespace
}  // namespace weft::test
