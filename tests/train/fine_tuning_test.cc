// Quantized experts and adapters in whole models. The stored losses are transformers' and PEFT's: see
// make_adapted.py and make_packed.py in tests/data.
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adapter.h"
#include "weft/nn/adapt/merge.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/recompute.h"
#include "weft/ops/elementwise/dropout.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/ops/reference.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"
#include "weft/tests/train/program.h"
#include "weft/train/model_source.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using nn::Json;
using ops::Scheme;
using testing::HasSubstr;
using train::ModelSource;
using AdaptedModel = std::unique_ptr<nn::LanguageModel>;
using Arrays = std::map<std::string, Array>;

/// Of a loss or a gradient of two layers in f32.
constexpr double kF32Error = 2e-5;

ModelSource adapted(const std::string& name, std::optional<nn::Quantization> experts,
                    const nn::LoraOptions& lora) {
  ModelSource source = ModelSource::open(test_data(name));
  source.adapt({experts, lora, {"attention", "experts", "head"}});
  return source;
}

/// B starts at zero, which would hide A.
AdaptedModel with_trained_adapters(const ModelSource& source, const nn::Placement& placement) {
  AdaptedModel model = source.load(placement);
  uint64_t seed = 0;
  model->for_each_parameter([&](const std::string& name, const nn::Parameter& parameter) {
    if (name.ends_with("_adapter.b"))
      ops::fill_normal(parameter.value(), {.seed = ++seed, .deviation = 0.1F});
  });
  return model;
}

struct LossAndGradients {
  double loss;
  Arrays gradients;
};

LossAndGradients differentiate(nn::LanguageModel& model, bool recompute = false) {
  const Tensor ids = random_integers({40}, 37, Seed{1}, model.device());
  const Tensor labels = random_integers({40}, 37, Seed{2}, model.device());
  nn::Tape tape;
  nn::UnitRunner plain;
  nn::Recompute again(plain);
  const nn::Variable hidden =
      model
          .hidden_states({.ids = ids, .layout = ops::PackedLayout({0, 9, 40}, model.device())},
                         recompute ? again : plain)
          .hidden;
  LossAndGradients result{
      model.head_cross_entropy(hidden, labels, scalar(1, model.device()), {}).to_floats()[0]};
  tape.backward();
  model.for_each_parameter([&](const std::string& name, const nn::Parameter& parameter) {
    if (const Tensor gradient = parameter.gradient().take(); gradient.defined())
      result.gradients.emplace(name, gradient);
  });
  return result;
}

void expect_close(const Array& got, const Array& expected, double error, const std::string& name) {
  const Array difference = got + -1 * expected;
  EXPECT_GT(inner(expected, expected), 0) << name;
  EXPECT_LE(std::sqrt(inner(difference, difference)), error * std::sqrt(inner(expected, expected))) << name;
}

/// With dW the merged model's gradient, dA = s·Bᵀ·dW and dB = s·dW·Aᵀ.
void expect_gradients_of_the_merged_model(const ModelSource& source) {
  const Device cpu = Device::cpu();
  const AdaptedModel model = with_trained_adapters(source, {cpu});
  const nn::WeightProvider values = nn::parameters_of(*model);
  const auto value = [&](const std::string& name) { return values({.name = name}); };
  const TemporaryFolder folder;
  nn::save_merged(*source.config,
                  [&](const std::string& name, const Tensor& out, int64_t offset) {
                    nn::copy_elements(value(name), offset, out);
                  },
                  cpu, folder.path(), {});
  const LossAndGradients merged = differentiate(*ModelSource::open(folder.path()).load({cpu}));
  const LossAndGradients got = differentiate(*model);
  EXPECT_NEAR(got.loss / merged.loss, 1, kF32Error);

  const std::vector<nn::Origin> adapters = nn::origins(*source.config).adapters;
  ASSERT_EQ(adapters.size(), 2 * 7 + 1);
  EXPECT_EQ(got.gradients.size(), 2 * adapters.size()) << "all else is frozen";
  for (const nn::Origin& origin : adapters) {
    const auto stack = [&](const Array& x) {
      return x.shape.size() == 3 ? x : Array({1, x.size(0), x.size(1)}, x.values);
    };
    const Array a = stack(value(origin.module + ".a"));
    const Array b = stack(value(origin.module + ".b"));
    std::vector<Array> da;
    std::vector<Array> db;
    for (int64_t e = 0; e < a.size(0); ++e) {
      using namespace reference;
      const Array dw = source.config->adaptation.lora.value().factor() *
                       rows(at(stack(merged.gradients.at(origin.weight)), e), origin.first_row,
                            origin.first_row + origin.rows);
      da.push_back(matmul(transposed(at(b, e)), dw));
      db.push_back(matmul(dw, transposed(at(a, e))));
    }
    expect_close(stack(got.gradients.at(origin.module + ".a")), reference::joined(da, a.shape), kF32Error,
                 origin.module);
    expect_close(stack(got.gradients.at(origin.module + ".b")), reference::joined(db, b.shape), kF32Error,
                 origin.module);
  }
}

TEST(Adapters, HaveTheGradientsOfTheMergedModel) {
  expect_gradients_of_the_merged_model(adapted("qwen3_moe", {}, {.rank = 4, .alpha = 6}));
  expect_gradients_of_the_merged_model(adapted("qwen3_moe", {{Scheme::awq, 32}}, {.rank = 4, .alpha = 6}));
  expect_gradients_of_the_merged_model(
      adapted("qwen3_moe_odd", {{Scheme::nf4, 64}}, {.rank = 3, .alpha = 2, .rank_stabilized = true}));
}

TEST_P(EveryBackend, AdaptersOnPackedExpertsAgreeWithTheCpuInBf16) {
  if (!is_gpu(GetParam())) GTEST_SKIP() << "only for a GPU";
  for (const nn::Quantization experts :
       {nn::Quantization{Scheme::nf4, 32}, nn::Quantization{Scheme::awq, 32}}) {
    // With every expert chosen, rounding cannot flip a choice.
    ModelSource source = adapted("qwen3_moe", experts, {.rank = 16, .alpha = 8, .dropout = 0.25});
    source.set_field("num_experts_per_tok", "8");
    const LossAndGradients expected = differentiate(*with_trained_adapters(source, {Device::cpu()}));
    const LossAndGradients got =
        differentiate(*with_trained_adapters(source, {device(), bf16}), /*recompute=*/true);
    // About 100 roundings, whose errors add as a random walk.
    for (const auto& [name, gradient] : expected.gradients)
      expect_close(got.gradients.at(name), gradient, 10 * 0x1p-8, name);
  }
}

TEST(Adaptation, LeavesTheCountOfParameters) {
  EXPECT_EQ(adapted("qwen3_moe", {{Scheme::nf4, 64}}, {}).config->parameter_count(),
            ModelSource::open(test_data("qwen3_moe")).config->parameter_count());
}

TEST(Adapters, StartWithNoEffect) {
  const AdaptedModel model = adapted("qwen3_moe", {}, {.rank = 4}).load({Device::cpu()});
  EXPECT_NEAR(differentiate(*model).loss /
                  differentiate(*ModelSource::open(test_data("qwen3_moe")).load({Device::cpu()})).loss,
              1, kF32Error);
  const std::vector<float> a =
      nn::parameters_of(*model)({.name = "blocks.0.mixture.experts.up_adapter.a"}).to_floats();
  EXPECT_NEAR(std::ranges::max(a), 1 / 8.0, 1e-3);
  EXPECT_NEAR(std::ranges::min(a), -1 / 8.0, 1e-3);
}

TEST(Adapters, DrawANewMaskForEachPassAndTheSameWhenRecomputed) {
  const ModelSource source = adapted("qwen3_moe", {}, {.rank = 4, .dropout = 0.25});
  const AdaptedModel model = with_trained_adapters(source, {Device::cpu()});
  const AdaptedModel recomputed = with_trained_adapters(source, {Device::cpu()});
  double last_loss = 0;
  for (int pass = 0; pass < 2; ++pass) {
    const LossAndGradients expected = differentiate(*model);
    const LossAndGradients got = differentiate(*recomputed, /*recompute=*/true);
    EXPECT_EQ(got.loss, expected.loss);
    for (const auto& [name, gradient] : expected.gradients)
      EXPECT_EQ(got.gradients.at(name).values, gradient.values) << name;
    EXPECT_NE(std::exchange(last_loss, got.loss), got.loss);
  }
}

TEST(Adapters, MayHaveTheirOwnDtypeAndDropOutOnlyInTraining) {
  const Device cpu = Device::cpu();
  nn::Adapter adapter("q", {2, 2}, {}, {.rank = 2, .alpha = 4, .dropout = 0.5}, {cpu, f32});
  nn::fill_parameters(adapter, [&](const std::string& name, const Tensor& out, int64_t offset) {
    nn::copy_elements(name == "noise" ? Tensor::zeros({1}, i64, cpu) : Array({4}, {1, 0, 0, 1}).to(cpu),
                      offset, out);
  });
  const Array ones = Array::filled({30, 2}, 1);
  const nn::Variable x = nn::Variable::tracked(ones.to(cpu, bf16));
  const nn::Variable weight(Array::filled({2, 2}, 0.5).to(cpu, bf16));
  EXPECT_THAT(nn::adapted_linear(x, weight, nn::for_pass({adapter}, 2)).value(), IsExactly(3 * ones));

  nn::Tape tape;
  const Array mask = ops::dropout(ones.to(cpu), 0.5F, adapter.noise.value());
  const nn::Variable y = nn::adapted_linear(x, weight, nn::for_pass({adapter}, 2));
  EXPECT_EQ(y.value().dtype(), bf16);
  EXPECT_THAT(y.value(), IsExactly(ones + 2 * mask));
  y.gradient().add(ones.to(cpu, bf16));
  tape.backward();
  EXPECT_THAT(x.gradient().value(), IsExactly(ones + 2 * mask));
}

TEST_P(EveryBackend, DropoutKeepsItsShareAndTheMean) {
  const Tensor seed = Tensor::zeros({1}, i64, device());
  const Tensor x = Array::filled({40, 100}, 3).to(device());
  const std::vector<float> first = ops::dropout(x, 0.25F, seed).to_floats();
  EXPECT_THAT(first, testing::Each(testing::AnyOf(0, testing::FloatEq(4))));
  // Four standard deviations.
  EXPECT_NEAR(static_cast<double>(std::ranges::count(first, 0.0F)), 1000, 4 * std::sqrt(4000 * 0.25 * 0.75));
  ops::advance_seed(seed);
  EXPECT_NE(ops::dropout(x, 0.25F, seed).to_floats(), first);
}

class FineTuning : public testing::Test {
 protected:
  /// Runs a command on the CPU. `train` and `eval` get the batch of `data_`.
  [[nodiscard]] Outcome run(Words words) const {
    if (words[0] == "train" || words[0] == "eval")
      words.insert(words.end(), {"--data", data_ / "batch.jsonl", "--seq", "80"});
    words.insert(words.end(), {"--device", "cpu"});
    return weft(words);
  }
  [[nodiscard]] Json answer(const Words& words) const {
    return Json::parse(succeed(run(words)), "the answer");
  }
  [[nodiscard]] double loss(const std::string& model, Words flags = {}) const {
    flags.insert(flags.begin(), {"eval", "--model", model});
    return answer(flags)["loss"].number();
  }
  [[nodiscard]] std::string path(const std::string& name) const { return folder_ / name; }

  static std::vector<std::string> tensor_names(const nn::Path& folder) {
    const nn::SafetensorsFolder files(folder);
    std::vector<std::string> names;
    for (const auto& [name, file] : files.files()) names.push_back(name);
    return names;
  }

  nn::Path data_ = test_data("qwen3_moe");
  TemporaryFolder folder_;
};

TEST_F(FineTuning, Nf4ExpertsGiveTheLossOfTransformersOnRoundedWeights) {
  EXPECT_NEAR(loss(data_, {"--experts", "nf4"}) /
                  Json::read(test_data("qwen3_moe_awq/expected.json"))["loss_nf4"].number(),
              1, kF32Error);
}

TEST_F(FineTuning, ReadsAnAwqCheckpoint) {
  const nn::Path awq = test_data("qwen3_moe_awq");
  const double expected = Json::read(awq / "expected.json")["loss"].number();
  EXPECT_NEAR(loss(awq) / expected, 1, kF32Error);
  succeed(
      run({"train", "--model", awq, "--lora-rank", "4", "--lr", "0", "--steps", "1", "--out", path("run")}));
  EXPECT_NEAR(loss(path("run/model")) / expected, 1, kF32Error);
  succeed(run({"export", path("run"), "--dtype", "f32", "--out", path("merged")}));
  EXPECT_NEAR(loss(path("merged")) / expected, 1, kF32Error);
  EXPECT_EQ(tensor_names(path("merged")), tensor_names(data_));

  const Json config = Json::read(awq / "config.json");
  for (const auto& [field, value] : {std::pair{"bits", "8"},
                                     {"version", R"("gemv")"},
                                     {"zero_point", "false"},
                                     {"quant_method", R"("gptq")"}}) {
    nn::write_text(
        path("config.json"),
        config.with("quantization_config", config["quantization_config"].with(field, value).dump()).dump());
    expect_mistake(run({"eval", "--model", path("config.json")}),
                   std::string("quantization_config.") + field);
  }
}

TEST_F(FineTuning, QuantizeStoresWhatLoadingMakesAndReportsItsError) {
  for (const std::string scheme : {"nf4", "awq"}) {
    const Words flags{"--experts", scheme, "--block-size", "32"};
    Words words{"quantize", "--model", data_, "--out", path(scheme)};
    words.insert(words.end(), flags.begin(), flags.end());
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.notes.find("round-to-nearest") != std::string::npos, scheme == "awq");
    EXPECT_EQ(loss(path(scheme)), loss(data_, flags));
    EXPECT_EQ(Json::read(path(scheme + "/config.json"))["model_type"].string(), "weft_adapted");

    succeed(run({"export", path(scheme), "--dtype", "f32", "--out", path(scheme + "-decoded")}));
    const nn::SafetensorsFile before(data_ / "model.safetensors");
    const nn::SafetensorsFile after(path(scheme + "-decoded/model.safetensors"));
    double errors = 0;
    double weights = 0;
    for (const auto& [name, entry] : before.entries()) {
      const Array original = before.load(name, Device::cpu());
      const Array difference = Array(after.load(name, Device::cpu())) + -1 * original;
      errors += inner(difference, difference);
      weights += name.find(".experts.") == std::string::npos ? 0 : inner(original, original);
    }
    EXPECT_NEAR(Json::parse(succeed(outcome), "the report")["relative_error"].number(),
                std::sqrt(errors / weights), 1e-5);
  }
}

TEST_F(FineTuning, ExportsTheModelThatWasTrained) {
  succeed(
      run({"train", "--model", data_, "--experts", "nf4", "--lora-rank", "4", "--lora-targets",
           "q_proj,v,experts,head", "--lr", "1e-2", "--warmup", "0", "--steps", "4", "--out", path("run")}));
  const double trained = loss(path("run/model"));
  EXPECT_LT(trained, loss(data_) - 0.1);
  succeed(run({"export", path("run"), "--dtype", "f32", "--out", path("exact")}));
  EXPECT_NEAR(loss(path("exact")) / trained, 1, kF32Error);
  EXPECT_FALSE(Json::read(path("exact/config.json"))["tie_word_embeddings"].flag());
  // A run that was cut short has only checkpoints.
  fs::remove_all(path("run/model"));
  succeed(run({"export", path("run"), "--dtype", "f32", "--out", path("resumed")}));
  EXPECT_EQ(loss(path("resumed")), loss(path("exact")));

  succeed(run({"export", path("run"), "--shard-size", "0.0001", "--out", path("half/")}));
  EXPECT_TRUE(fs::exists(path("half/model.safetensors.index.json")));
  EXPECT_EQ(nn::SafetensorsFolder(path("half")).entry("model.layers.1.mlp.experts.7.up_proj.weight").dtype,
            bf16);
  EXPECT_NEAR(loss(path("half")) / trained, 1, 0x1p-8);
}

TEST_F(FineTuning, ExportBringsTheTokenizerOrSaysThatItIsGone) {
  fs::copy(data_, path("base"));
  const std::array files{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"};
  for (const char* name : files)
    nn::write_text(folder_ / "base" / name, "{\"file\": " + Json::quote(name) + "}");
  succeed(run({"train", "--model", path("base"), "--lora-rank", "4", "--steps", "1", "--out", path("run")}));
  for (const char* out : {"of-model", "of-checkpoint"}) {
    succeed(run({"export", path("run"), "--out", path(out)}));
    for (const char* name : files)
      EXPECT_EQ(nn::read_text(folder_ / out / name), nn::read_text(folder_ / "base" / name));
    fs::remove_all(path("run/model"));
  }
  fs::remove_all(path("base"));
  EXPECT_THAT(run({"export", path("run"), "--out", path("bare")}).notes, HasSubstr("has no tokenizer"));
  EXPECT_EQ(loss(path("bare")), loss(path("of-model")));
}

TEST_F(FineTuning, AResumedRunDrawsTheSameMasks) {
  const auto train = [&](const std::string& out, const std::string& steps) {
    succeed(
        run({"train", "--model", data_, "--experts", "nf4", "--lora-rank", "4", "--rslora", "--lora-dropout",
             "0.25", "--schedule", "constant", "--steps", steps, "--out", path(out), "--resume"}));
  };
  train("whole", "3");
  train("parts", "2");
  expect_mistake(weft({"train", "--resume", "--lora-alpha", "8", "--out", path("parts")}),
                 "--lora-alpha was not given, and is now 8");
  fs::copy(data_, path("moved"));
  succeed(weft({"train", "--resume", "--model", path("moved"), "--steps", "3", "--out", path("parts")}));
  const nn::MappedFile whole(path("whole/model/model.safetensors"));
  EXPECT_TRUE(
      std::ranges::equal(nn::MappedFile(path("parts/model/model.safetensors")).bytes(), whole.bytes()));
}

TEST_F(FineTuning, ExportKeepsTheNamesOfFusedExperts) {
  const ModelSource source = ModelSource::open(data_);
  std::vector<nn::Weight> weights = source.config->weights();
  for (nn::Weight& weight : weights) {
    if (weight.shape.size() == 3) std::ranges::reverse(weight.spellings);
  }
  nn::save_pretrained(*source.config, weights, nn::parameters_of(*source.load({Device::cpu()})),
                      path("fused"), {});
  succeed(run({"quantize", "--model", path("fused"), "--experts", "nf4", "--out", path("packed")}));
  succeed(run({"export", path("packed"), "--out", path("decoded")}));
  EXPECT_THAT(tensor_names(path("decoded")), testing::Contains("model.layers.0.mlp.experts.gate_up_proj"));
  EXPECT_EQ(tensor_names(path("decoded")), tensor_names(path("fused")));
}

TEST_F(FineTuning, ReadsVersion1AndWritesTheAdaptersThatPeftLoaded) {
  data_ = test_data("qwen3_moe_odd");
  const nn::Path stored = test_data("adapted-v1");
  for (const char* oracle : {"merged", "peft"})
    EXPECT_NEAR(loss(stored) / Json::read(stored / "expected.json")[oracle].number(), 1, kF32Error) << oracle;
  succeed(run({"export", stored, "--adapters", "--out", path("peft")}));
  EXPECT_EQ(Json::read(path("peft/adapter_config.json")).dump(),
            Json::read(stored / "peft/adapter_config.json").dump());
  const nn::SafetensorsFile got(path("peft/adapter_model.safetensors"));
  const nn::SafetensorsFile expected(stored / "peft/adapter_model.safetensors");
  EXPECT_EQ(got.entries().size(), expected.entries().size());
  for (const auto& [name, entry] : expected.entries())
    EXPECT_THAT(got.load(name, Device::cpu()), IsExactly(expected.load(name, Device::cpu()))) << name;

  const Json config = Json::read(stored / "config.json");
  nn::write_text(
      path("config.json"),
      config.with("weft_adaptation", config["weft_adaptation"].with("version", "2").dump()).dump());
  expect_mistake(run({"eval", "--model", path("config.json")}), "version is 2");
}

TEST_F(FineTuning, MistakesNameTheirCauseAndLoseNothing) {
  const std::string stored = test_data("adapted-v1");
  const auto train = [&](const std::string& model, Words flags) {
    flags.insert(flags.begin(), {"train", "--model", model, "--out", path("run")});
    return run(flags);
  };
  expect_mistake(train(data_, {"--lora-rank", "4", "--lora-targets", "q,mlp"}), "target 'mlp'");
  expect_mistake(train(data_, {"--lora-alpha", "4"}), "--lora-rank");
  expect_mistake(train(data_, {"--experts", "awq"}), "group of 128");
  expect_mistake(train(stored, {"--lora-rank", "4"}), "other adapters already");
  expect_mistake(train(stored, {"--experts", "awq"}), "never quantized twice");
  expect_mistake(run({"quantize", "--model", stored, "--experts", "nf4", "--out", path("out")}),
                 "quantized already");
  expect_mistake(run({"export", data_, "--adapters", "--out", path("out")}), "no adapters");
  expect_mistake(run({"export", folder_.path(), "--out", path("out")}), "neither a run's folder");
  EXPECT_TRUE(fs::is_empty(folder_.path()));

  nn::write_text(path("notes.txt"), "mine");
  expect_mistake(run({"export", stored, "--out", folder_.path()}), "not an empty folder");
  EXPECT_EQ(nn::read_text(path("notes.txt")), "mine");
}

}  // namespace
}  // namespace weft::test
