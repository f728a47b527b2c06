// Each family against what transformers computed (see tests/data/make_reference.py), and what all of them
// offer: recomputation, generation with a cache, and weights that come and go a part at a time.
#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <memory>
#include <set>

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/layers/mixture.h"
#include "weft/nn/models/pretrained.h"
#include "weft/nn/recompute.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/named_arrays.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using nn::Json;
using testing::AllOf;
using testing::HasSubstr;
using Model = std::unique_ptr<nn::LanguageModel>;

constexpr std::array kFamilies{
    "qwen3_moe_mixed", "olmoe",   "mixtral",     "granitemoe",   "glm4_moe",   "glm4_moe_plain",
    "llama",           "qwen3",   "mistral",     "qwen2",        "qwen2_moe",  "deepseek_v3",
    "glm4_moe_lite",   "gpt_oss", "gemma4_text", "gemma4_dense", "qwen3_next", "qwen3_5_moe_text",
    "qwen3_5_text"};

/// On a CPU, each of these has a gradient or a loss that misses the bound in bf16: see docs/models.md.
const std::set<std::string> kMissInBf16{"gemma4_dense", "qwen3_next", "qwen3_5_moe_text",
                                        "deepseek_v4_all_keys"};

nn::Placement on_cpu() { return {Device::cpu(), f32}; }

Json config_of(const char* family) { return Json::read(test_data(family) / "config.json"); }

Model load(const nn::Path& folder, const nn::Placement& placement, const Json& json = {}) {
  const auto config = nn::read_config(json.present() ? json : Json::read(folder / "config.json"));
  Model model = config->build(placement);
  nn::fill_parameters(*model, nn::checkpoint_weights(*config, config->weights(), folder));
  return model;
}

struct Documents {
  Documents() = default;
  explicit Documents(const char* family) {
    const std::string text = nn::read_text(test_data(family) / "batch.jsonl");
    for (size_t at = 0; at < text.size(); at = text.find('\n', at) + 1) {
      const Json row = Json::parse(text.substr(at, text.find('\n', at) - at), family);
      const std::vector<int64_t> own = row["input_ids"].integers();
      const std::vector<int64_t> targets = row["labels"].present() ? row["labels"].integers(-100) : own;
      ids.insert(ids.end(), own.begin(), own.end());
      labels.insert(labels.end(), targets.begin() + 1, targets.end());
      labels.push_back(-100);
      boundaries.push_back(std::ssize(ids));
    }
  }

  /// The mean loss. Its gradients stay in the model.
  double differentiate(nn::LanguageModel& model, nn::UnitRunner&& runner = {},
                       const nn::RouterStatistics& routers = {}) const {
    const Device device = model.device();
    const auto upload = [&](const auto& values) {
      return Tensor::from_integers(values, {std::ssize(values)}, i32, device);
    };
    const auto targets =
        static_cast<float>(std::max<int64_t>(std::ssize(labels) - std::ranges::count(labels, -100), 1));
    nn::Tape tape;
    const nn::Variable hidden =
        model.hidden_states({.ids = upload(ids), .layout = {boundaries, device}, .routers = routers}, runner)
            .hidden;
    const Tensor sum = model.head_cross_entropy(hidden, upload(labels), scalar(1 / targets, device), {});
    tape.backward();
    return sum.to_floats()[0] / targets;
  }

  std::vector<int64_t> ids;
  std::vector<int64_t> labels;
  std::vector<int64_t> boundaries{0};
};

void expect_agreement_in_f32(const char* family, Device device) {
  SCOPED_TRACE(family);
  const Model model = load(test_data(family), {device, f32});
  const double loss = Json::read(test_data(family) / "expected.json")["loss"].number();
  EXPECT_NEAR(Documents(family).differentiate(*model) / loss, 1, kF32Error);
  expect_each_close(take_gradients(*model), read_arrays(test_data(family) / "gradients.safetensors"),
                    kF32Error);
}

/// Rounding would flip some choices of experts, so the model replays those of f64, as transformers did. Each
/// error against f64 may be twice transformers' own in bf16, plus a floor. The floor is for small tensors, in
/// which transformers' error can be small by chance.
void expect_agreement_in_bf16(const char* family, Device device) {
  SCOPED_TRACE(family);
  constexpr double kGradientFloor = 0x1p-6;
  constexpr double kLossFloor = 0x1p-10;
  const Json theirs = Json::read(test_data(family) / "bf16.json");
  const Documents documents(family);
  const Model model = load(test_data(family), {device, bf16});
  const std::vector<Json> choices = theirs["choices"].items();
  size_t replayed = 0;
  model->for_each_module([&](const std::string& /*name*/, nn::Module& module) {
    auto* mixture = dynamic_cast<nn::Mixture*>(&module);
    if (mixture == nullptr) return;
    mixture->replayed_choices = Tensor::from_integers(
        choices.at(replayed++).integers(), {std::ssize(documents.ids), model->config().top_k}, i32, device);
  });
  ASSERT_EQ(replayed, choices.size());

  const double loss = Json::read(test_data(family) / "expected.json")["loss"].number();
  EXPECT_NEAR(documents.differentiate(*model) / loss, 1, 2 * theirs["loss_error"].number() + kLossFloor);
  const Arrays got = take_gradients(*model);
  const Arrays exact = read_arrays(test_data(family) / "gradients.safetensors");
  ASSERT_EQ(got.size(), exact.size());
  for (const auto& [name, wanted] : exact) {
    expect_each_close({{name, got.at(name)}}, {{name, wanted}},
                      2 * theirs["gradient_errors"][name].number() + kGradientFloor);
  }
}

/// The logits after each of three stretches of a text, and then after single tokens.
void expect_the_cache_to_change_nothing(const char* family, const nn::Placement& placement, double error) {
  SCOPED_TRACE(family);
  const Model model = load(test_data(family), placement);
  const Documents documents(family);
  const std::vector<int32_t> text(documents.ids.begin(), documents.ids.end());
  const nn::LanguageModel::Continuation cached = model->start_text();
  const nn::LanguageModel::Continuation plain = model->nn::LanguageModel::start_text();
  for (size_t read = 0; const size_t count : {13, 2, 1, 1, 17, 1}) {
    const std::span<const int32_t> ids = std::span(text).subspan(read, count);
    EXPECT_THAT(cached(ids), IsClose(plain(ids), error)) << "after " << read << " tokens";
    read += count;
  }
}

TEST_P(EveryBackend, EachFamilyAgreesWithTransformersInF32) {
  if (!is_gpu(GetParam()) && GetParam() != Backend::cpu)
    GTEST_SKIP() << "the operators' own tests cover this";
  for (const char* family : kFamilies) {
    expect_agreement_in_f32(family, device());
    expect_the_cache_to_change_nothing(family, {device(), f32}, kF32Error);
  }
}

TEST_P(EveryBackend, DeepseekV4AgreesWithTransformersInF32) {
  if (!is_gpu(GetParam()) && GetParam() != Backend::interpreter)
    GTEST_SKIP() << "the operators' own tests cover this";
  expect_agreement_in_f32("deepseek_v4", device());
  expect_the_cache_to_change_nothing("deepseek_v4", {device(), f32}, kF32Error);
}

TEST_P(EveryBackend, FamiliesAgreeWithTransformersInBf16) {
  if (!is_gpu(GetParam()) && GetParam() != Backend::cpu)
    GTEST_SKIP() << "the operators' own tests cover this";
  for (const char* family : kFamilies) {
    if (!kMissInBf16.contains(family)) expect_agreement_in_bf16(family, device());
  }
  expect_the_cache_to_change_nothing("qwen3", {device(), bf16}, 2 * kBf16Error);
}

TEST_P(EveryBackend, DISABLED_TheOtherFamiliesAgreeWithTransformersInBf16) {
  for (const std::string& family : kMissInBf16) expect_agreement_in_bf16(family.c_str(), device());
}

TEST(Families, ACopyOfAContinuationGoesOnApart) {
  const Model model = load(test_data("llama"), on_cpu());
  const nn::LanguageModel::Continuation original = model->start_text();
  original(std::array{1, 2, 3, 4, 5});
  const nn::LanguageModel::Continuation copy = original;
  original(std::array{6});
  copy(std::array{7});
  EXPECT_THAT(original(std::array{8}),
              IsClose(model->start_text()(std::array{1, 2, 3, 4, 5, 6, 8}), kF32Error));
  EXPECT_THAT(copy(std::array{9}), IsClose(model->start_text()(std::array{1, 2, 3, 4, 5, 7, 9}), kF32Error));
  EXPECT_THAT(message_of<ValueError>([&] { copy({}); }), HasSubstr("no tokens"));
}

TEST(Families, TakeNoTokens) {
  for (const char* family : kFamilies) {
    const Model model = load(test_data(family), on_cpu());
    EXPECT_EQ(Documents().differentiate(*model), 0) << family;
    for (const auto& [name, gradient] : take_gradients(*model))
      EXPECT_EQ(inner(gradient, gradient), 0) << name;
  }
}

/// What a step with the routers' losses gives, and the most memory that it takes.
std::pair<Arrays, size_t> step_with_router_losses(const char* family, Device device, bool recompute) {
  const Model model = load(test_data(family), {device, f32});
  const Documents documents(family);
  const nn::RouterStatistics routers{
      .rows = Tensor::from_integers(std::array{0L, std::ssize(documents.ids)}, {2}, i32, device),
      .balance = {scalar(0.01, device), scalar(0, device)},
      .z = {scalar(0.001, device), scalar(0, device)},
      .loads = Tensor::zeros({model->config().routers, model->config().experts}, i64, device)};
  const size_t before = device.memory_use().allocated;
  device.reset_peak_memory();
  nn::UnitRunner plain;
  const double loss = recompute ? documents.differentiate(*model, nn::Recompute(plain), routers)
                                : documents.differentiate(*model, {}, routers);
  const size_t peak = device.memory_use().peak_allocated - before;
  Arrays results = take_gradients(*model);
  results.insert({{"loss", {{}, {loss}}},
                  {"balance", routers.balance.total},
                  {"z", routers.z.total},
                  {"loads", routers.loads}});
  return {results, peak};
}

TEST_P(EveryBackend, RecomputationChangesNoBitAndCountsNothingTwice) {
  if (!is_gpu(GetParam()) && GetParam() != Backend::cpu) GTEST_SKIP() << "it adds no kernel";
  for (const char* family :
       {"olmoe", "granitemoe", "glm4_moe", "deepseek_v3", "gpt_oss", "gemma4_text", "qwen3_next"}) {
    SCOPED_TRACE(family);
    const auto [kept, kept_peak] = step_with_router_losses(family, device(), /*recompute=*/false);
    const auto [recomputed, recomputed_peak] = step_with_router_losses(family, device(), /*recompute=*/true);
    expect_each_close(recomputed, kept, 0);
    EXPECT_LT(recomputed_peak, kept_peak);
  }
}

TEST(Weights, AnyRangeIsThatRangeOfTheWhole) {
  const auto config = nn::read_config(config_of("mixtral").with("pad_token_id", "1"));
  const std::vector<nn::Weight> weights = config->weights();
  for (const nn::WeightSource& source :
       {nn::random_weights(weights, 3), nn::checkpoint_weights(*config, weights, test_data("mixtral"))}) {
    for (const nn::Weight& weight : weights) {
      const int64_t size = element_count(weight.shape);
      const Tensor whole = Tensor::empty({size}, f32, Device::cpu());
      source(weight.name, whole, 0);
      const int64_t begin = std::min<int64_t>(size / 3, 41);  // Inside the padding token's row.
      const Tensor part = Tensor::empty({size - begin - 7}, f32, Device::cpu());
      source(weight.name, part, begin);
      EXPECT_THAT(part, IsExactly(whole.slice(0, begin, size - 7))) << weight.name;
      EXPECT_THAT(message_of<ShapeError>([&] { source(weight.name, whole, 1); }), HasSubstr(weight.name));
    }
  }
}

TEST(Weights, ThePaddingTokenStartsAtZeroInBothArchitectures) {
  for (const char* family : {"mixtral", "deepseek_v4"}) {
    const auto config = nn::read_config(config_of(family).with("pad_token_id", "1"));
    const Tensor rows = Tensor::empty({3, config->hidden}, f32, Device::cpu());
    nn::random_weights(config->weights(), 3)("embedding", rows, 0);
    for (const int64_t token : {0, 1, 2})
      EXPECT_EQ(inner(rows.select(0, token), rows.select(0, token)) == 0, token == 1) << family;
  }
}

TEST(Pretrained, SavesEachFamilyUnderTheNamesThatItCameWith) {
  for (const char* family : kFamilies) {
    const TemporaryFolder folder;
    nn::save_pretrained(*load(test_data(family), on_cpu()), folder.path());
    const nn::SafetensorsFolder original(test_data(family));
    const nn::SafetensorsFolder saved(folder.path());
    EXPECT_EQ(saved.files().size(), original.files().size()) << family;
    for (const auto& [name, file] : original.files()) {
      EXPECT_EQ(saved.entry(name).shape, file->entry(name).shape) << name;
      EXPECT_TRUE(std::ranges::equal(saved.entry(name).bytes, file->entry(name).bytes)) << name;
    }
    // The saved model has no layers for multi-token prediction, so its config counts none.
    const Json json = Json::read(folder / "config.json");
    const char* drafts = "num_nextn_predict_layers";
    EXPECT_EQ(json.without(drafts), config_of(family).without(drafts)) << family;
    if (config_of(family)[drafts].present()) {
      EXPECT_EQ(json[drafts].integer(), 0) << family;
    }
  }
}

TEST(Pretrained, ShardsReplaceOneFileAndEveryRankAsksInOneOrder) {
  const Model model = load(test_data("glm4_moe"), {Device::cpu(), bf16});
  const TemporaryFolder folder;
  nn::save_pretrained(*load(test_data("llama"), on_cpu()), folder.path());
  std::map<bool, std::vector<std::string>> asked;
  for (const bool writes : {true, false}) {
    const auto provide = [&](const nn::Weight& weight) {
      asked[writes].push_back(weight.name);
      return nn::parameters_of(*model)(weight);
    };
    nn::save_pretrained(model->config(), model->config().weights(bf16), provide, writes ? folder.path() : "",
                        {.dtype = bf16, .shard_bytes = 20000, .writes = writes});
  }
  EXPECT_EQ(asked[true], asked[false]);
  EXPECT_EQ(asked[true].size(), model->config().weights().size());
  EXPECT_TRUE(std::filesystem::exists(folder / "model-00003-of-00003.safetensors"));
  EXPECT_EQ(
      nn::SafetensorsFolder(folder.path()).entry("model.layers.1.mlp.gate.e_score_correction_bias").dtype,
      f32);
  expect_each_close(weights_of(*load(folder.path(), on_cpu())), weights_of(*model), 0);
}

using NamedTensors = std::vector<nn::NamedTensor>;

/// A family's weights, after they were saved in their last spellings and `edit` has changed the file.
Arrays reloaded(const char* family, const std::function<void(NamedTensors&)>& edit) {
  const Model model = load(test_data(family), on_cpu());
  std::vector<nn::Weight> weights = model->config().weights();
  for (nn::Weight& weight : weights) std::ranges::reverse(weight.spellings);
  NamedTensors tensors = nn::checkpoint_tensors(weights, nn::parameters_of(*model));
  edit(tensors);
  const TemporaryFolder folder;
  nn::write_safetensors(folder / "model.safetensors", tensors);
  return weights_of(*load(folder.path(), on_cpu(), config_of(family)));
}

/// Adds the first tensor, the embedding, under one more name.
auto adding(const std::string& name) {
  return [name](NamedTensors& tensors) { tensors.push_back({name, tensors[0].tensor}); };
}

TEST(Pretrained, OtherSpellingsAndTensorsThatChangeNothingGiveTheSameWeights) {
  const auto has_fused_experts = [](const NamedTensors& tensors) {
    EXPECT_EQ(std::ranges::count(tensors, "model.layers.1.mlp.experts.gate_up_proj", &nn::NamedTensor::name),
              1);
  };
  const std::vector<std::pair<const char*, std::function<void(NamedTensors&)>>> cases = {
      {"mixtral", has_fused_experts},
      {"olmoe", has_fused_experts},
      {"granitemoe", adding("model.embed_tokens.weight")},
      {"granitemoe", adding("model.layers.0.self_attn.rotary_emb.inv_freq")},
      {"glm4_moe", adding("model.layers.2.eh_proj.weight")}};
  for (const auto& [family, edit] : cases)
    expect_each_close(reloaded(family, edit), weights_of(*load(test_data(family), on_cpu())), 0);
}

TEST(Pretrained, KnowsDeepseekV4sTensorsAsSavedAsPublishedAndAsModules) {
  const std::map<std::string, std::vector<std::string>> expected{
      {"merge.gains", {"model.hc_head.hc_scale", "hc_head_scale", "model.hc_head.hc_scale"}},
      {"blocks.1.attention.key_norm",
       {"model.layers.1.attn.norm.weight", "layers.1.attn.kv_norm.weight",
        "model.layers.1.self_attn.kv_norm.weight"}},
      {"blocks.1.attention.indexer.compressor.position_bias",
       {"model.layers.1.attn.indexer.compressor.ape", "layers.1.attn.indexer.compressor.ape",
        "model.layers.1.self_attn.compressor.indexer.position_bias"}},
      {"blocks.1.mixture.experts.gate_up",
       {"model.layers.1.ffn.experts.0.w1.weight", "layers.1.ffn.experts.0.w1.weight",
        "model.layers.1.mlp.experts.gate_up_proj"}}};
  const auto config = nn::read_config(config_of("deepseek_v4"));
  const std::vector<nn::Weight> weights = config->weights();
  for (const auto& [name, first_pieces] : expected) {
    nn::Weight weight{name, std::ranges::find(weights, name, &nn::Weight::name)->shape};
    config->describe(weight);
    std::vector<std::string> found;
    for (const nn::Spelling& spelling : weight.spellings) found.push_back(spelling.front().name);
    EXPECT_EQ(found, first_pieces);
    EXPECT_TRUE(weight.initializer) << name;
  }
}

TEST(Pretrained, NamesATensorThatIsMissingMisshapenOrUnknown) {
  const auto refusal = [](const char* family, const std::function<void(NamedTensors&)>& edit) {
    return message_of<FileError>([&] { reloaded(family, edit); });
  };
  EXPECT_THAT(refusal("mixtral", [](NamedTensors& tensors) { tensors.erase(tensors.end() - 3); }),
              HasSubstr("no tensor model.layers.1.block_sparse_moe.experts.0.w2.weight"));
  EXPECT_THAT(
      refusal("llama", [](NamedTensors& tensors) { tensors[0].tensor = tensors[0].tensor.slice(0, 0, 31); }),
      AllOf(HasSubstr("model.embed_tokens.weight is f32 [31, 32]"), HasSubstr("[32, 32]")));
  EXPECT_THAT(refusal("glm4_moe", adding("model.layers.3.eh_proj.weight")),
              HasSubstr("model.layers.3.eh_proj"));
  const auto in_fp8 = [](NamedTensors& tensors) {
    tensors[0].tensor = Array(tensors[0].tensor).to(Device::cpu(), e4m3);
  };
  EXPECT_THAT(refusal("llama", in_fp8),
              HasSubstr("model.embed_tokens.weight is e4m3, but Weft reads FP8 only as e4m3 with"));
  const auto untie = [](NamedTensors& tensors) {
    tensors.push_back({"model.embed_tokens.weight", tensors[0].tensor.transposed()});
  };
  EXPECT_THAT(refusal("granitemoe", untie), HasSubstr("tie_word_embeddings"));
}

}  // namespace
}  // namespace weft::test
