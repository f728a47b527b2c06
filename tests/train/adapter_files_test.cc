// Adapters in files: those of PEFT, a run's own, and their export. The stored loss is PEFT's: see
// make_adapted.py.
#include <filesystem>
#include <map>

#include "weft/nn/io/safetensors.h"
#include "weft/tests/support/tensors.h"
#include "weft/tests/train/runs.h"
#include "weft/train/model_source.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using nn::Json;

class AdapterFiles : public Program {
 protected:
  AdapterFiles() {
    model_ = test_data("qwen3_moe_odd");
    data_ = model_ / "batch.jsonl";
  }

  [[nodiscard]] double loss(const Words& flags = {}) const {
    return Json::parse(succeed(run("eval", flags)), "eval")["loss"].number();
  }

  /// A folder of PEFT's with `config`'s members beside the usual ones.
  [[nodiscard]] nn::Path peft_folder(const std::vector<nn::NamedTensor>& tensors,
                                     const std::string& config) const {
    const nn::Path folder = folder_ / "peft";
    fs::create_directory(folder);
    nn::write_safetensors(folder / "adapter_model.safetensors", tensors);
    nn::write_text(folder / "adapter_config.json",
                   R"({"peft_type": "LORA", "r": 2, "lora_alpha": 4)" + config + "}");
    return folder;
  }

  /// Of the files below `folder`, with each set of hard links counted once.
  static double bytes_below(const nn::Path& folder) {
    double bytes = 0;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".safetensors")
        bytes += static_cast<double>(entry.file_size()) / static_cast<double>(entry.hard_link_count());
    }
    return bytes;
  }

  nn::Path stored_ = test_data("adapted-v1");
  Words with_peft_{"--experts", "nf4", "--adapters", stored_ / "peft"};
  double peft_loss_ = Json::read(stored_ / "expected.json")["peft"].number();
};

TEST_F(AdapterFiles, PeftsAdaptersGiveItsLossFromAFlagOrTheModelsFolder) {
  EXPECT_NEAR(loss(with_peft_), peft_loss_, 1e-4);
  const nn::Path both = folder_ / "both";
  fs::copy(model_, both);
  fs::copy(stored_ / "peft", both);
  EXPECT_NEAR(loss({"--model", both, "--experts", "nf4"}), peft_loss_, 1e-4);
  EXPECT_EQ(train::ModelSource::open(both).config->adaptation.lora,
            train::ModelSource::open(stored_).config->adaptation.lora);
}

TEST_F(AdapterFiles, TrainingGoesOnFromPeftsAdaptersOnAnyMesh) {
  const Words flags{"--lr", "1e-2", "--warmup", "0", "--schedule", "constant", "--overwrite"};
  succeed(run("train", flags + Words{"--model", stored_, "--steps", "3"}));
  const std::vector<double> from_own_format = logged("loss");
  succeed_on(2, Words{"train", "--model", model_, "--data", data_, "--out", out_, "--device", "cpu",
                      "--steps", "2"} +
                    flags + with_peft_);
  succeed(weft({"train", "--resume", "--out", out_, "--steps", "3"}));
  EXPECT_THAT(logged("loss"), testing::Pointwise(testing::DoubleNear(2e-4), from_own_format));
}

TEST_F(AdapterFiles, SingleModulesWithTheirOwnRanksAndScalesAreMergedAsPeftWould) {
  struct Module {
    std::string name;
    int64_t rank;
    double scale;
  };
  const std::vector<Module> modules{{"model.layers.1.self_attn.v_proj", 3, 9. / 3},
                                    {"model.layers.0.mlp.experts.1.up_proj", 2, 4. / 2}};
  const nn::SafetensorsFile base(model_ / "model.safetensors");
  std::vector<nn::NamedTensor> factors;
  std::map<std::string, Array> expected;
  for (const auto& [name, entry] : base.entries())
    expected.emplace(name, Array(base.load(name, Device::cpu())));
  for (const auto& [name, rank, scale] : modules) {
    const Shape& shape = base.entry(name + ".weight").shape;
    factors.push_back(
        {"base_model.model." + name + ".lora_A.weight", randn({rank, shape[1]}, Seed{1}, Device::cpu())});
    const Array a(factors.back().tensor);
    factors.push_back(
        {"base_model.model." + name + ".lora_B.weight", randn({shape[0], rank}, Seed{2}, Device::cpu())});
    const Array b(factors.back().tensor);
    for (int64_t i = 0; i < shape[0] * shape[1] * rank; ++i) {
      const int64_t row = i / rank / shape[1];
      const int64_t column = i / rank % shape[1];
      expected.at(name + ".weight")(row, column) += scale * b(row, i % rank) * a(i % rank, column);
    }
  }
  const nn::Path both =
      peft_folder(factors, R"(, "rank_pattern": {"v_proj": 3}, "alpha_pattern": {"v_proj": 9})");
  fs::copy(model_, both);
  succeed(weft({"export", both, "--device", "cpu", "--dtype", "f32", "--out", out_}));
  const nn::SafetensorsFile merged(out_ / "model.safetensors");
  for (const auto& [name, values] : expected)
    EXPECT_THAT(merged.load(name, Device::cpu()), IsClose(values, tolerance(f32, 4))) << name;
}

TEST_F(AdapterFiles, WhatCannotBeAppliedIsRefusedByName) {
  const std::vector<nn::NamedTensor> other{
      {"base_model.model.lm_head.weight", Tensor::zeros({2}, f32, Device::cpu())}};
  expect_mistake(run("eval", {"--adapters", peft_folder(other, "")}),
                 "has a tensor base_model.model.lm_head.weight");
  expect_mistake(run("eval", {"--adapters", peft_folder(other, R"(, "use_dora": true)")}), "use_dora");
  expect_mistake(run("eval", {"--adapters", peft_folder(other, R"(, "init_lora_weights": "pissa")")}),
                 "pissa");
  expect_mistake(run("eval", {"--model", test_data("qwen3_moe"), "--adapters", stored_ / "peft"}),
                 "no LoRA factor");
  expect_mistake(run("eval", {"--model", stored_, "--adapters", stored_ / "peft"}), "adapters already");
  expect_mistake(run("eval", {"--model", stored_ / "peft"}), "give it as --adapters");
}

TEST_F(AdapterFiles, TheFrozenBaseIsOnDiskOnce) {
  for (const int ranks : {1, 2}) {
    succeed_on(ranks,
               {"train", "--model",  model_, "--data",     data_, "--eval-data", data_, "--out",
                out_,    "--device", "cpu",  "--steps",    "2",   "--lora-rank", "1",   "--lora-targets",
                "q",     "--lr",     "0.1",  "--overwrite"});
    succeed_on(ranks, {"train", "--resume", "--out", out_, "--steps", "3"});
    EXPECT_LT(bytes_below(out_), 1.25 * bytes_below(model_));
    fs::remove_all(out_ / "checkpoints");
    EXPECT_NEAR(loss({"--model", out_ / "model"}), logged("eval_loss").back(), 1e-5);
  }
}

TEST_F(AdapterFiles, ExportCanMergeIntoTheOriginalFloats) {
  const auto merged = [&](const nn::Path& model, const std::string& name, const Words& more) {
    succeed(
        weft(Words{"export", model, "--device", "cpu", "--dtype", "f32", "--out", folder_ / name} + more));
    return loss({"--model", folder_ / name});
  };
  EXPECT_NEAR(merged(stored_, "adapted", {"--base", model_}), loss({"--adapters", stored_ / "peft"}), 1e-5);
  // Neither quantizing nor rounding leaves a trace.
  succeed(run("train", {"--experts", "nf4", "--lora-rank", "2", "--dtype", "bf16", "--lr", "0"}));
  EXPECT_EQ(merged(out_, "unchanged", {"--base", model_}), loss());
  expect_mistake(weft({"export", out_, "--base", test_data("qwen3_moe"), "--out", folder_ / "other"}),
                 "--base is not the model");
}

}  // namespace
}  // namespace weft::test
