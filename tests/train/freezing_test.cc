// Which weights a run changes: --freeze, --unfreeze and --add-tokens.
#include <filesystem>
#include <map>
#include <regex>
#include <set>

#include "weft/nn/io/safetensors.h"
#include "weft/tests/train/runs.h"
#include "weft/train/text/tokenizer.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class Freezing : public Program {
 protected:
  using Weights = std::map<std::string, std::vector<float>>;

  /// With any adapters merged.
  [[nodiscard]] Weights weights_of(const nn::Path& model) const {
    fs::remove_all(exported_);
    succeed(weft({"export", model, "--device", "cpu", "--dtype", "f32", "--out", exported_}));
    const nn::SafetensorsFile file(exported_ / "model.safetensors");
    Weights weights;
    for (const auto& [name, entry] : file.entries())
      weights[name] = file.load(name, Device::cpu()).to_floats();
    return weights;
  }

  /// Two steps on two ranks, and one more alone.
  void train_and_resume(const Words& flags) const {
    succeed_on(2, Words{"train", "--model", model_, "--data", data_, "--out", out_, "--device", "cpu",
                        "--overwrite", "--steps", "2", "--lr", "1e-2", "--warmup", "0"} +
                      flags);
    succeed(weft({"train", "--resume", "--out", out_, "--steps", "3"}));
  }

  void expect_changes_only(const std::string& names, const Words& flags) const {
    train_and_resume(flags);
    const Weights before = weights_of(model_);
    for (const auto& [name, values] : weights_of(out_))
      EXPECT_EQ(values != before.at(name), std::regex_search(name, std::regex(names)))
          << name << " " << flags[1];
  }

  nn::Path exported_ = folder_ / "exported";
};

TEST_F(Freezing, GoesByRolesAndNamesOnAnyMesh) {
  expect_changes_only("_proj", {"--freeze", "router", "embedding", "head", "norms", "--tp", "2"});
  expect_changes_only(
      R"(layers\.1\.(?!mlp.experts)|model\.norm)",
      {"--freeze", "*", "--unfreeze", "model.layers.1.[sip]*", "*1.mlp.gate.weight", "model.norm.weight"});
  expect_changes_only("experts", {"--freeze", "*", "--unfreeze", "experts", "--ep", "2"});
  expect_changes_only(R"(q_proj|norm|mlp\.gate\.)",
                      {"--lora-rank", "2", "--lora-targets", "q", "--unfreeze", "norms", "router"});
  expect_mistake(weft({"export", out_, "--adapters", "--out", folder_ / "peft"}),
                 "also trained other weights");
  expect_mistake(weft({"train", "--resume", "--out", out_, "--unfreeze", "norms"}),
                 "--unfreeze was norms router");
}

TEST_F(Freezing, AWeightUnderAnAdapterGetsItsGradient) {
  // B starts at zero, so with the adapters frozen the model is the plain one.
  succeed(run("train", {"--lr", "1e-2"}));
  const std::vector<double> plain = logged("grad_norm");
  succeed(run("train", {"--lr", "1e-2", "--overwrite", "--lora-rank", "2", "--lora-targets",
                        "attention,experts,head", "--freeze", "adapters", "--unfreeze", "model.*", "head"}));
  EXPECT_THAT(logged("grad_norm"), testing::Pointwise(testing::DoubleNear(1e-4), plain));
}

TEST_F(Freezing, MistakesAreRefusedAndThePlanCountsWhatIsTrained) {
  expect_mistake(run("train", {"--freeze", "norms", "model.layers.7.*"}),
                 "'model.layers.7.*' matches no weight");
  expect_mistake(run("train", {"--freeze", "*q_proj*"}),
                 "q_proj.weight and not model.layers.0.self_attn.k_proj");
  expect_mistake(run("train", {"--freeze", "*"}), "nothing to train");
  expect_mistake(run("train", {"--unfreeze", "norms"}), "nothing to undo");
  expect_mistake(run("train", {"--experts", "nf4", "--lora-rank", "2", "--unfreeze", "experts"}),
                 "matches no weight");
  const std::string plan =
      succeed(run("plan", {"--freeze", "*", "--unfreeze", "model.norm.weight", "--json"}));
  EXPECT_EQ(nn::Json::parse(plan, "plan")["trained"], nn::Json::read(model_ / "config.json")["hidden_size"]);
}

TEST_F(Freezing, NewTokensGetRowsAndUnderAdaptersOnlyThoseAreTrained) {
  data_ = file("text.txt", "One [SEP] two <|tool|> three [SEP]");
  const std::string untied =
      file("untied.json", nn::Json::read(byte_model()).with("tie_word_embeddings", "false").dump());
  succeed(run("train", {"--model", untied, "--out", folder_ / "base"}));
  model_ = folder_ / "base/model";
  const Weights before = weights_of(model_);
  const int64_t width = std::ssize(before.at("lm_head.weight")) / 256;

  const Words tokens{"--add-tokens", "[SEP]", "<|tool|>"};
  succeed(run("train", tokens + Words{"--lr", "0"}));
  const Weights started = weights_of(out_);
  for (const Words& flags : {Words{"--tp", "2"}, Words{"--optimizer", "muon"}}) {
    train_and_resume(tokens + flags + Words{"--lora-rank", "2"});
    // A checkpoint has no tokenizer of its own.
    if (flags[0] == "--tp") fs::remove_all(out_ / "model");
    const Weights after = weights_of(out_);
    EXPECT_THAT(train::Tokenizer(258, exported_).encode("a<|tool|>[SEP]"), ElementsAre('a', 257, 256));
    for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"}) {
      std::set<int64_t> changed_rows;
      ASSERT_EQ(after.at(name).size(), 258 * width);
      for (int64_t i = 0; i < 258 * width; ++i) {
        if (after.at(name)[i] != (i < 256 * width ? before : started).at(name)[i])
          changed_rows.insert(i / width);
      }
      EXPECT_THAT(changed_rows, ElementsAre(256, 257)) << name;
      double sum = 0;
      for (int64_t row = 0; row < 256; ++row) sum += before.at(name)[row * width];
      EXPECT_NEAR(started.at(name)[257 * width], sum / 256, 1e-6);
    }
  }
}

}  // namespace
}  // namespace weft::test
