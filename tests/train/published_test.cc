// Models in the forms in which they are published. The stored losses are transformers' and PEFT's: see
// make_published.py.
#include <absl/strings/str_replace.h>

#include <filesystem>
#include <functional>
#include <map>
#include <set>

#include "weft/nn/io/safetensors_folder.h"
#include "weft/tests/support/tensors.h"
#include "weft/tests/train/runs.h"
#include "weft/train/model_source.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using nn::Json;
using testing::HasSubstr;
using TensorsByName = std::map<std::string, Tensor>;

class Published : public Program {
 protected:
  /// Of a loss of about 4, from two layers in f32.
  static constexpr double kLossError = 5e-5;

  void use(const std::string& name) {
    model_ = test_data("published") / name;
    data_ = model_ / "batch.jsonl";
    expected_ = Json::read(model_ / "expected.json");
  }

  [[nodiscard]] double loss(const nn::Path& model, const Words& flags = {}) const {
    return Json::parse(succeed(run("eval", Words{"--model", model} + flags)), "eval")["loss"].number();
  }

  /// Two steps that move the loss far more than its error. Gives the loss after them.
  [[nodiscard]] double train(const Words& flags = {}) const {
    succeed(run("train", Words{"--lr", "1e-2", "--warmup", "0", "--overwrite"} + flags));
    const double trained = loss(out_);
    EXPECT_LT(trained, expected_["loss"].number() - 0.01);
    return trained;
  }

  [[nodiscard]] nn::Path written(const Words& words) {
    nn::Path out = folder_ / std::to_string(++folders_);
    succeed(weft(words + Words{"--device", "cpu", "--out", out}));
    return out;
  }

  /// A copy of the model, with `change` made to its tensors.
  [[nodiscard]] nn::Path changed(const std::function<void(TensorsByName&)>& change) {
    nn::Path out = folder_ / std::to_string(++folders_);
    fs::copy(model_, out);
    rewrite(out / "model.safetensors", change);
    return out;
  }

  static void rewrite(const nn::Path& path, const std::function<void(TensorsByName&)>& change) {
    TensorsByName tensors;
    const nn::SafetensorsFile file(path);
    for (const auto& [name, entry] : file.entries()) tensors[name] = file.load(name, Device::cpu());
    change(tensors);
    std::vector<nn::NamedTensor> all;
    for (const auto& [name, tensor] : tensors) all.push_back({name, tensor});
    nn::write_safetensors(path, all);
  }

  /// Those that contain `word`.
  static std::set<std::string> names_in(const nn::Path& folder, const std::string& word = "") {
    const nn::SafetensorsFolder files(folder);
    std::set<std::string> names;
    for (const auto& [name, file] : files.files()) {
      if (name.find(word) != std::string::npos) names.insert(name);
    }
    return names;
  }

  /// The folder has the model's tensors whose names contain `word`, byte for byte.
  void expect_unchanged(const nn::Path& folder, const std::string& word) const {
    const std::set<std::string> names = names_in(model_, word);
    ASSERT_FALSE(names.empty()) << word;
    ASSERT_EQ(names_in(folder, word), names);
    const nn::SafetensorsFolder before(model_);
    const nn::SafetensorsFolder after(folder);
    for (const std::string& name : names) {
      EXPECT_EQ(after.entry(name).dtype, before.entry(name).dtype) << name;
      EXPECT_EQ(after.entry(name).shape, before.entry(name).shape) << name;
      EXPECT_TRUE(std::ranges::equal(after.entry(name).bytes, before.entry(name).bytes)) << name;
    }
  }

  int folders_ = 0;
};

TEST_F(Published, QuantizedFoldersGiveTransformersLossPackedDecodedOrExported) {
  for (const auto& [name, scheme] : {std::pair{"deepseek_v3_fp8", ops::Scheme::fp8},
                                     {"deepseek_v4_fp4", ops::Scheme::mxfp4},
                                     {"gpt_oss_mxfp4", ops::Scheme::mxfp4}}) {
    SCOPED_TRACE(name);
    use(name);
    const double expected = expected_["loss"].number();
    const auto packed = train::ModelSource::open(model_).config->adaptation.experts;
    EXPECT_TRUE(packed && packed->scheme == scheme);
    EXPECT_NEAR(loss(model_), expected, kLossError);
    EXPECT_NEAR(loss(model_, {"--experts", "float"}), expected, kLossError);

    const nn::Path floats = written({"export", model_, "--dtype", "f32"});
    EXPECT_NEAR(loss(floats), expected, kLossError);
    for (const char* field : {"quantization_config", "expert_dtype", "weft_adaptation"})
      EXPECT_FALSE(Json::read(floats / "config.json")[field].present()) << field;
    std::set<std::string> names;
    for (const std::string& each : names_in(model_)) {
      if (!each.ends_with("_scale_inv") && !each.ends_with(".scale") && !each.ends_with("_scales"))
        names.insert(absl::StrReplaceAll(each, {{"_blocks", ""}}));
    }
    EXPECT_EQ(names_in(floats), names);
  }
}

TEST_F(Published, PackedExpertsStayFrozenAndKeepTheirLayoutOnEveryMesh) {
  for (const auto& [name, experts] :
       {std::pair{"deepseek_v3_fp8", "mlp.experts."}, {"gpt_oss_mxfp4", "_proj_blocks"}}) {
    SCOPED_TRACE(name);
    use(name);
    const double trained = train();
    expect_unchanged(out_ / "model", experts);
    const Json before = Json::read(model_ / "config.json");
    const Json after = Json::read(out_ / "model/config.json");
    EXPECT_EQ(after["model_type"], before["model_type"]);
    EXPECT_EQ(after["quantization_config"]["quant_method"], before["quantization_config"]["quant_method"]);
    EXPECT_THAT(after["quantization_config"]["modules_to_not_convert"].dump(),
                HasSubstr("model.layers.1.self_attn.o_proj"));

    succeed_on(4, {"train",    "--model", model_,        "--data",  data_,  "--device", "cpu",
                   "--out",    out_,      "--overwrite", "--steps", "2",    "--lr",     "1e-2",
                   "--warmup", "0",       "--tp",        "2",       "--ep", "2"});
    expect_unchanged(out_ / "model", experts);
    EXPECT_NEAR(loss(out_), trained, 4 * kLossError);
  }
}

TEST_F(Published, DecodedExpertsAreTrainedAndTheRunResumes) {
  use("gpt_oss_mxfp4");
  const Words constant{"--schedule", "constant"};
  const double expected = train(constant + Words{"--model", written({"export", model_, "--dtype", "f32"})});
  static_cast<void>(train(constant + Words{"--experts", "float", "--steps", "1"}));
  succeed(weft({"train", "--resume", "--steps", "2", "--out", out_}));
  EXPECT_EQ(loss(out_), expected);
  EXPECT_TRUE(names_in(out_ / "model", "_blocks").empty());
}

TEST_F(Published, QuantizeWritesThePublishedLayouts) {
  use("gpt_oss_mxfp4");
  const nn::Path mxfp4 = written({"quantize", "--model", written({"export", model_}), "--experts", "mxfp4"});
  EXPECT_EQ(names_in(mxfp4), names_in(model_));
  EXPECT_EQ(loss(mxfp4), loss(model_));

  use("deepseek_v3_fp8");
  const nn::Path floats = written({"export", model_, "--dtype", "f32"});
  const Words flags{"--experts", "fp8", "--block-size", "16"};
  const nn::Path fp8 = written(Words{"quantize", "--model", floats} + flags);
  EXPECT_EQ(names_in(fp8, ".experts."), names_in(model_, ".experts."));
  EXPECT_EQ(loss(fp8), loss(floats, flags));
  const Json config = Json::read(fp8 / "config.json");
  EXPECT_EQ(config["model_type"].string(), "deepseek_v3");
  EXPECT_EQ(config["quantization_config"].without("modules_to_not_convert"),
            Json::read(model_ / "config.json")["quantization_config"]);
  // Some models are published only in FP8.
  EXPECT_EQ(loss(model_, {"--experts", "nf4"}), loss(floats, {"--experts", "nf4"}));
}

TEST_F(Published, AdaptersOfInterleavedExpertsComeFromPeftAndGoBack) {
  use("gpt_oss_mxfp4");
  const Words with_peft{"--adapters", model_ / "peft"};
  EXPECT_NEAR(loss(model_, with_peft), expected_["peft"].number(), kLossError);
  succeed(run("train", with_peft + Words{"--lr", "1e-2", "--warmup", "0"}));
  const double trained = loss(out_);
  EXPECT_LT(trained, expected_["peft"].number() - 0.01);
  EXPECT_NEAR(loss(model_, {"--adapters", written({"export", out_, "--adapters"})}), trained, kLossError);
  EXPECT_NEAR(loss(written({"export", out_, "--dtype", "f32"})), trained, kLossError);
  EXPECT_NEAR(loss(written({"export", out_, "--dtype", "f32", "--base", model_})), trained, kLossError);
}

TEST_F(Published, AVisionTowerAndItsConfigAreCarriedOver) {
  use("gemma4_vision");
  EXPECT_NEAR(loss(model_), expected_["loss"].number(), kLossError);
  const nn::Path base = changed([](TensorsByName&) {});
  const double trained = train({"--model", base});
  const auto expect_whole = [&](const nn::Path& folder) {
    expect_unchanged(folder, "vision");
    EXPECT_EQ(names_in(folder), names_in(model_));
    EXPECT_EQ(loss(folder), trained);
    EXPECT_EQ(bytes_of(folder / "processor_config.json"), bytes_of(model_ / "processor_config.json"));
    const Json before = Json::read(model_ / "config.json");
    const Json after = Json::read(folder / "config.json");
    EXPECT_EQ(after["text_config"], before["text_config"].with("dtype", R"("float32")"));
    EXPECT_EQ(after.without("text_config").without("dtype"), before.without("text_config").without("dtype"));
  };
  expect_whole(out_ / "model");
  const Words of_checkpoint{"export", out_ / "checkpoints/step-00000002", "--dtype", "f32"};
  expect_whole(written(of_checkpoint));
  fs::remove_all(base);
  expect_whole(written(of_checkpoint));

  fs::remove_all(out_ / "model");
  expect_whole(written(of_checkpoint + Words{"--base", model_}));
  const Outcome bare = weft(of_checkpoint + Words{"--device", "cpu", "--out", folder_ / "bare"});
  EXPECT_THAT(bare.notes, HasSubstr("are no longer in " + base.string()));
  EXPECT_EQ(loss(folder_ / "bare"), trained);
}

TEST_F(Published, ANestedModelTakesAdaptersOfTheWholeOrOfItsTextModel) {
  use("gemma4_vision");
  const double trained = train({"--lora-rank", "2", "--experts", "nf4"});
  expect_unchanged(written({"export", out_}), "vision");
  const Words flags{"--experts", "nf4", "--adapters", written({"export", out_, "--adapters"})};
  EXPECT_NEAR(loss(model_, flags), trained, kLossError);
  rewrite(nn::Path(flags.back()) / "adapter_model.safetensors", [](TensorsByName& tensors) {
    for (const auto& [name, tensor] : std::exchange(tensors, {})) {
      EXPECT_THAT(name, HasSubstr(".model.language_model.layers."));
      tensors[absl::StrReplaceAll(name, {{"language_model.", ""}})] = tensor;
    }
  });
  EXPECT_NEAR(loss(model_, flags), trained, kLossError);
}

TEST_F(Published, LayersOfMultiTokenPredictionAreCarriedOverDecoded) {
  use("deepseek_v3_fp8");
  static_cast<void>(train({"--lora-rank", "2", "--lora-targets", "experts"}));
  const nn::Path merged = written({"export", out_, "--dtype", "f32"});
  EXPECT_EQ(Json::read(merged / "config.json")["num_nextn_predict_layers"].integer(), 1);
  expect_unchanged(merged, "eh_proj");
  // The fixture's is a copy of the layer before it.
  const nn::SafetensorsFile file(merged / "model.safetensors");
  EXPECT_THAT(file.load("model.layers.2.self_attn.kv_a_proj_with_mqa.weight", Device::cpu()),
              IsExactly(file.load("model.layers.1.self_attn.kv_a_proj_with_mqa.weight", Device::cpu())));
}

TEST_F(Published, KimisCodeAndTiktokenFileAreCopiedButNotRun) {
  use("deepseek_v3_fp8");
  model_ = changed([](TensorsByName&) {});
  const Json config = Json::read(model_ / "config.json").with("model_type", R"("kimi_k2")");
  nn::write_text(model_ / "config.json",
                 config.with("auto_map", R"({"AutoModel": "modeling.Model"})").dump());
  nn::write_text(model_ / "tokenizer_config.json",
                 R"({"auto_map": {"AutoTokenizer": ["words.Words", null]}})");
  for (const char* name : {"modeling.py", "words.py", "tiktoken.model", "mine.py"})
    nn::write_text(model_ / name, name);
  const nn::Path out = written({"export", model_});
  for (const char* name : {"modeling.py", "words.py", "tiktoken.model"})
    EXPECT_EQ(bytes_of(out / name), name);
  EXPECT_FALSE(fs::exists(out / "mine.py"));
  expect_mistake(run("eval", {"--data", file("text.jsonl", R"({"text": "ab"})")}), "tiktoken.model");
}

TEST_F(Published, WhatCannotBeAppliedIsRefusedByName) {
  use("deepseek_v3_fp8");
  const Json config = Json::read(model_ / "config.json");
  for (const auto& [field, value] : {std::pair{"fmt", R"("e5m2")"},
                                     {"activation_scheme", R"("static")"},
                                     {"weight_block_size", "[1, 32]"},
                                     {"quant_method", R"("compressed-tensors")"}}) {
    const Json section = config["quantization_config"].with(field, value);
    const std::string path = file("config.json", config.with("quantization_config", section.dump()).dump());
    expect_mistake(run("eval", {"--model", path}), std::string("quantization_config.") + field);
  }

  const std::string scales = "model.layers.0.mlp.down_proj.weight_scale_inv";
  expect_mistake(run("eval", {"--model", changed([&](TensorsByName& all) { all.erase(scales); })}), scales);
  const auto cut = [&](TensorsByName& all) { all[scales] = all[scales].slice(1, 0, 1); };
  expect_mistake(run("eval", {"--model", changed(cut)}), scales + " is f32 [2, 1]");

  const nn::Path partly = changed([](TensorsByName& all) {
    const std::string name = "model.layers.1.mlp.experts.2.down_proj.weight";
    all.erase(name + "_scale_inv");
    all[name] = Tensor::zeros(all[name].shape(), bf16, Device::cpu());
  });
  expect_mistake(run("eval", {"--model", partly}), "--experts float");
  EXPECT_NE(loss(partly, {"--experts", "float"}), loss(model_, {"--experts", "float"}));

  use("gpt_oss_mxfp4");
  expect_mistake(run("eval", {"--experts", "nf4"}), "never quantized twice");
  expect_mistake(run("eval", {"--experts", "float", "--block-size", "32"}), "--block-size");
}

TEST_F(Published, GptOss20bIsFineTunedInUnder16GiB) {
  const std::string config = file("config.json", R"({"model_type": "gpt_oss", "vocab_size": 201088,
      "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 24, "num_attention_heads": 64,
      "num_local_experts": 32, "num_experts_per_tok": 4, "quantization_config": {"quant_method": "mxfp4"}})");
  const Json plan = Json::parse(
      succeed(weft({"plan", "--model", config, "--device", "cuda", "--seq", "4096", "--batch", "1",
                    "--lora-rank", "16", "--lora-targets", "attention", "--recompute", "--json"})),
      "the plan");
  EXPECT_NEAR(plan["parameters"].number(), 20.9e9, 0.05e9);
  EXPECT_LT(plan["peak_memory_bytes"].number(), 16 * 0x1p30);
}

}  // namespace
}  // namespace weft::test
