// Config fields whose treatment depends on the command.
#include <filesystem>

#include "weft/tests/train/program.h"

namespace weft::test {
namespace {

using ConfigFields = Program;

TEST_F(ConfigFields, NoiseThatActsOnlyInTrainingIsRefusedOnlyThere) {
  const std::string plain = succeed(run("eval"));
  const nn::Json config = nn::Json::read(model_ / "config.json");
  std::filesystem::copy(model_, folder_ / "noisy");
  model_ = folder_ / "noisy";
  for (const char* field : {"attention_dropout", "router_jitter_noise"}) {
    nn::write_text(model_ / "config.json", config.with(field, "0.25").dump());
    EXPECT_EQ(succeed(run("eval")), plain);
    expect_mistake(run("train"), field);

    const nn::Path quantized = folder_ / field;
    succeed(weft({"quantize", "--model", model_, "--experts", "nf4", "--out", quantized, "--device", "cpu"}));
    EXPECT_EQ(nn::Json::read(quantized / "config.json")[field].number(), 0.25);
  }

  model_ = file("bytes.json", config.with("vocab_size", "256").with("attention_dropout", "0.25").dump());
  EXPECT_THAT(succeed(run("generate", {"--prompt", "ab", "--max-tokens", "1"})), testing::StartsWith("ab"));
}

}  // namespace
}  // namespace weft::test
