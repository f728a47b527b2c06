// config.json and a folder's safetensors, as people save them and as they get damaged.
#include <array>
#include <cmath>
#include <filesystem>
#include <random>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/decoder_config.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using nn::Json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Json config_of(const std::string& family) { return Json::read(test_data(family) / "config.json"); }

nn::DecoderConfig decoder_config(const Json& json) {
  return dynamic_cast<const nn::DecoderConfig&>(*nn::read_config(json));
}

nn::RopeConfig rope_of(const nn::DecoderConfig& config) {
  return std::get<nn::AttentionShape>(config.each_layer.front().mixer).rope;
}

TEST(Config, ReadsBothSpellingsOfRopeAndOfTheExpertCount) {
  const Json modern =
      config_of("qwen3_moe").with("rope_parameters", R"({"rope_theta": 1e6, "rope_type": "default"})");
  const Json older = modern.with("rope_parameters", "null")
                         .with("rope_theta", "1000000")
                         .with("num_local_experts", "null")
                         .with("num_experts", "8.0");
  for (const Json& json : {modern, older}) {
    const nn::DecoderConfig config = decoder_config(json);
    EXPECT_NEAR(rope_of(config).frequencies[1], 0.17783, 1e-5);
    EXPECT_EQ(config.experts, 8);
  }
}

TEST(Config, ReadsSpecialTokensAndDerivesTheHeadSize) {
  const nn::DecoderConfig config = decoder_config(config_of("qwen3_moe")
                                                      .with("eos_token_id", "[7, 9]")
                                                      .with("pad_token_id", "-1")
                                                      .with("head_dim", "null")
                                                      .with("hidden_size", "96"));
  EXPECT_THAT(config.end_tokens, ElementsAre(7, 9));
  EXPECT_EQ(config.padding_token, 100);
  EXPECT_EQ(config.head_size, 24);
}

TEST(Config, RefusesByNameWhatItCannotApply) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"model_type", R"("gpt2")"},
      {"attention_dropout", "0.1"},
      {"hidden_act", R"("gelu")"},
      {"layer_types", R"(["full_attention", "sliding_attention"])"},
      {"decoder_sparse_step", "0"},
      {"router_jitter_noise", "0.01"},
      {"partial_rotary_factor", "0.5"},
      {"quantization_config", R"({"quant_method": "gptq"})"},
      {"rope_scaling", R"({"type": "longrope", "factor": 4})"},
      {"rope_scaling", R"({"factor": 4})"},
      {"rope_parameters", R"({"rope_type": "dynamic", "factor": 2})"},
      {"rope_theta", "500"},
      {"num_experts", "4"},
      {"num_experts_per_tok", "9"},
      {"num_key_value_heads", "3"},
      {"head_dim", "15"},
      {"hidden_size", "null"},
      {"hidden_size", "1e12"},
      {"vocab_size", R"("101")"},
      {"eos_token_id", "101"},
      {"rms_norm_eps", "-1"}};
  for (const auto& [field, value] : cases) {
    const Json json = config_of("qwen3_moe").with(field, value);
    EXPECT_THAT(message_of<FileError>([&] { nn::read_config(json); }),
                AllOf(HasSubstr("config.json"), HasSubstr(field)));
  }
}

TEST(Config, RefusesByNameASizeThatAKernelCannotTake) {
  const std::vector<std::array<std::string, 3>> cases = {{"mixtral", "hidden_size", "1048577"},
                                                         {"mixtral", "num_experts_per_tok", "65"},
                                                         {"mixtral", "num_local_experts", "1025"},
                                                         {"olmoe", "num_attention_heads", "262144"},
                                                         {"glm4_moe", "n_group", "256"},
                                                         {"deepseek_v4", "q_lora_rank", "1048577"},
                                                         {"deepseek_v4", "hc_eps", "2"}};
  for (const auto& [family, field, value] : cases) {
    const Json json = config_of(family)
                          .without("n_routed_experts")
                          .without("num_experts")
                          .with("num_local_experts", "1024");
    EXPECT_EQ(nn::read_config(json)->experts, 1024);
    EXPECT_THAT(message_of<FileError>([&] { nn::read_config(json.with(field, value)); }),
                HasSubstr(field + " is"))
        << family;
  }
}

TEST(Config, RefusesByNameWhatOneFamilyCannotApply) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"olmoe", "clip_qkv", "8"},
      {"mixtral", "sliding_window", "0"},
      {"mixtral", "num_local_experts", "1000000"},
      {"granitemoe", "logits_scaling", "1e-60"},
      {"glm4_moe", "n_group", "3"},
      {"glm4_moe", "topk_group", "5"},
      {"glm4_moe", "partial_rotary_factor", "0.25"},
      {"qwen3", "layer_types", R"(["full_attention", "chunked_attention"])"},
      {"qwen3", "layer_types", R"(["full_attention"])"},
      {"deepseek_v3", "scoring_func", R"("softmax")"},
      {"deepseek_v3", "rope_interleave", "false"},
      {"deepseek_v3", "num_key_value_heads", "2"},
      {"deepseek_v3", "kv_lora_rank", "513"},
      {"glm4_moe_lite", "mlp_layer_types", R"(["dense", "hash_moe"])"},
      {"gpt_oss", "swiglu_limit", "-1"},
      {"gemma4_text", "hidden_size_per_layer_input", "256"},
      {"gemma4_text", "num_kv_shared_layers", "1"},
      {"gemma4_text", "use_bidirectional_attention", R"("all")"},
      {"gemma4_text", "per_layer_config", R"({"1": {"intermediate_size": 8}})"},
      {"qwen3", "rope_scaling", R"({"type": "yarn", "factor": 4, "mscale": 1, "mscale_all_dim": -1})"},
      {"llama", "rope_scaling", R"({"rope_type": "llama3", "factor": 8})"}};
  for (const auto& [family, field, value] : cases) {
    const Json json = config_of(family).with(field, value);
    EXPECT_THAT(message_of<FileError>([&] { nn::read_config(json); }), HasSubstr(field)) << family;
  }
}

TEST(Config, ReadsScalingInTheOlderSpelling) {
  const Json modern = config_of("qwen3");
  const char* yarn = R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 64.0})";
  const nn::RopeConfig expected = rope_of(decoder_config(modern));
  // A model card tells users to add this to the config that they have, in either spelling.
  for (const Json& plain :
       {modern.with("rope_parameters", "null").with("rope_theta", "100"),
        modern.with("rope_parameters", R"({"rope_type": "default", "rope_theta": 100})")}) {
    const nn::RopeConfig rope = rope_of(decoder_config(plain.with("rope_scaling", yarn)));
    EXPECT_EQ(rope.frequencies, expected.frequencies);
    EXPECT_NEAR(rope.magnitude, 1.13863, 1e-5);
  }
}

// Published configs have no layer_types, and the stored ones have what transformers derived.
TEST(Config, DerivesTheWindowsOfQwensLayersAsTransformersDoes) {
  for (const auto& [family, windows] :
       {std::pair("qwen2", std::array{0, 11}), {"qwen2_moe", {11, 0}}, {"qwen3", {0, 11}}}) {
    for (const Json& json : {config_of(family), config_of(family).without("layer_types")}) {
      const nn::DecoderConfig config = decoder_config(json);
      for (const int layer : {0, 1})
        EXPECT_EQ(std::get<nn::AttentionShape>(config.each_layer[layer].mixer).options.window, windows[layer])
            << family;
    }
  }
}

TEST(Config, AFieldThatIsLeftOutHasItsFamilysDefault) {
  const auto read =
      [](const std::string& rest) {
        return decoder_config(Json::parse(R"({"vocab_size": 9, "hidden_size": 128, "num_hidden_layers": 1,
        "num_attention_heads": 8, "intermediate_size": 4, "moe_intermediate_size": 4, "num_local_experts": 2,
        "num_experts_per_tok": 1, )" + rest + "}",
                                          "config.json"));
      };
  EXPECT_NEAR(rope_of(read(R"("model_type": "mixtral")")).frequencies[1], 0.17783, 1e-5);
  EXPECT_EQ(rope_of(read(R"("model_type": "glm4_moe")")).frequencies.size(), 4);
  EXPECT_EQ(read(R"("model_type": "qwen3_moe")").kv_heads, 4);
  EXPECT_EQ(read(R"("model_type": "llama")").kv_heads, 8);
  EXPECT_EQ(read(R"("model_type": "olmoe")").padding_token, 1);
  EXPECT_EQ(read(R"("model_type": "olmoe", "pad_token_id": null)").padding_token, std::nullopt);
}

TEST(Config, AnyValueInAnyFieldIsTakenOrRefusedWithTheFilesName) {
  const std::array values{"null",  "0",      "-1",   "1",      "3",  "0.5",    "16777216", "1e30",
                          "1e300", "1e-300", "true", R"("x")", "[]", "[0, 1]", "{}",       R"({"type": 1})"};
  std::mt19937 random(1);
  for (const char* family : {"qwen3_moe_mixed", "olmoe", "mixtral", "granitemoe", "glm4_moe", "llama",
                             "qwen3", "mistral", "qwen2", "qwen2_moe"}) {
    const Json original = config_of(family);
    const std::vector<std::string> keys = original.keys();
    for (int trial = 0; trial < 150; ++trial) {
      const auto value = [&] { return values.at(random() % values.size()); };
      const std::string& key = keys[random() % keys.size()];
      Json json = original.with(key, value());
      if (trial % 4 == 0) {
        const Json rope = original["rope_parameters"];
        const std::string inner = rope.keys()[random() % rope.keys().size()];
        json = original.with("rope_parameters", rope.with(inner, value()).dump());
      }
      try {
        const nn::DecoderConfig config = decoder_config(json);
        EXPECT_GT(config.parameter_count(), 0);
        for (const float frequency : rope_of(config).frequencies)
          EXPECT_TRUE(std::isfinite(frequency)) << json.dump();
      } catch (const FileError& error) {
        EXPECT_THAT(error.what(), HasSubstr("config.json: "));
      }
    }
  }
}

/// A copy of a folder that transformers saved in several files.
class ShardedFolder : public testing::Test {
 protected:
  ShardedFolder() { fs::copy(test_data("llama"), folder_.path()); }

  [[nodiscard]] std::string refusal() const {
    return message_of<FileError>([&] { return nn::SafetensorsFolder(folder_.path()); });
  }

  void place(const std::string& tensor, const std::string& file) const {
    nn::write_text(index_,
                   original_.with("weight_map", original_["weight_map"].with(tensor, file).dump()).dump());
  }

  TemporaryFolder folder_;
  nn::Path index_ = folder_ / "model.safetensors.index.json";
  Json original_ = Json::read(test_data("llama") / index_.filename());
  std::string head_file_ = original_["weight_map"]["lm_head.weight"].string();
};

TEST_F(ShardedFolder, TheIndexCannotNameAFileElsewhere) {
  fs::create_directory(folder_ / "inner");
  fs::copy(folder_ / head_file_, folder_ / "inner");
  const std::string up_and_back = "../" + folder_.path().filename().string() + "/" + head_file_;
  for (const std::string& name : {up_and_back, (folder_ / head_file_).string(), "inner/" + head_file_,
                                  head_file_ + '\0', std::string(".."), std::string()}) {
    place("lm_head.weight", Json::quote(name));
    EXPECT_THAT(refusal(), AllOf(HasSubstr("lm_head.weight"), HasSubstr("in the same folder")));
  }
}

TEST_F(ShardedFolder, FilesMayBeLinks) {
  const TemporaryFolder blobs;
  fs::rename(folder_ / head_file_, blobs / "blob");
  fs::create_symlink(blobs / "blob", folder_ / head_file_);
  EXPECT_EQ(nn::SafetensorsFolder(folder_.path()).files().size(), original_["weight_map"].keys().size());
}

TEST_F(ShardedFolder, NamesAFileThatIsMissingOrWrong) {
  place("other", Json::quote(head_file_));
  EXPECT_THAT(refusal(), AllOf(HasSubstr("weight_map.other"), HasSubstr("no such tensor")));
  fs::copy(folder_ / head_file_, folder_ / "again");
  place("other", R"("again")");
  EXPECT_THAT(refusal(), HasSubstr("again both have"));
  nn::write_text(folder_ / head_file_, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(refusal(), AllOf(HasSubstr(head_file_), HasSubstr("git lfs pull")));
  fs::remove(folder_ / head_file_);
  EXPECT_THAT(refusal(), HasSubstr(head_file_ + ": No such file"));
  fs::remove(index_);
  EXPECT_THAT(refusal(), HasSubstr("get the index"));
}

TEST(SafetensorsFolder, SaysWhatToDoWithOtherKindsOfWeights) {
  for (const auto& [name, advice] : {std::pair{"pytorch_model.bin", "save_pretrained"},
                                     {"consolidated.00.pth", "pickle"},
                                     {"model-q4.gguf", "GGUF"},
                                     {"README.md", "for random weights"}}) {
    const TemporaryFolder folder;
    nn::write_text(folder / name, "");
    EXPECT_THAT(message_of<FileError>([&] { return nn::SafetensorsFolder(folder.path()); }),
                HasSubstr(advice));
  }
}

}  // namespace
}  // namespace weft::test
