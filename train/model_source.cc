#include "weft/train/model_source.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/dsl/error.h"
#include "weft/nn/adapt/model_weights.h"
#include "weft/nn/models/config_fields.h"
#include "weft/train/memory.h"

namespace weft::train {
namespace {

constexpr const char* kSeqField = "weft_seq";

struct Preset {
  const char* name;
  const char* family;
  const char* sizes;
  Recipe recipe;
};

constexpr const char* kMoeFamily = R"(
    "model_type": "qwen3_moe", "norm_topk_prob": true, "tie_word_embeddings": true, "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0, "initializer_range": 0.02, "router_aux_loss_coef": 0.01)";

constexpr auto kPresets = std::to_array<Preset>({
    {"moe-tiny",
     kMoeFamily,
     R"(
        "vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 4, "max_position_embeddings": 1024,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
        "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128)",
     {.batch = 16, .seq = 128, .learning_rate = 3e-3}},
    {"moe-1.3b",
     kMoeFamily,
     R"(
        "vocab_size": 49152, "hidden_size": 1024, "num_hidden_layers": 24, "max_position_embeddings": 4096,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 64,
        "num_experts": 32, "num_experts_per_tok": 8, "moe_intermediate_size": 512)",
     {.batch = 8, .seq = 2048, .learning_rate = 3e-4}},
    {"hybrid-tiny",
     R"("model_type": "weft_hybrid")",
     R"(
        "vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 4, "max_position_embeddings": 1024,
        "num_attention_heads": 4, "qk_rope_head_dim": 16, "intermediate_size": 256,
        "sliding_window": 16, "index_topk": 8,
        "layer_types": ["compressed_sparse_attention", "heavily_compressed_attention",
                        "compressed_sparse_attention", "heavily_compressed_attention"],
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 16})",
     {.batch = 16, .seq = 128, .learning_rate = 3e-3}},
});

/// A run's folder, its checkpoints and its exported adapters are easily taken for its model.
void refuse_run_files(const nn::Path& folder) {
  std::error_code unreadable;
  if (exists(folder / "config.json", unreadable)) return;
  if (exists(folder / "model", unreadable))
    throw FileError(folder.string() + " has no config.json: a run's model is in " +
                    (folder / "model").string());
  if (distributed::is_checkpoint(folder) || exists(folder / "checkpoints", unreadable))
    throw FileError(folder.string() + " has no config.json: `weft export` makes a model of a checkpoint");
  if (exists(folder / "adapter_config.json", unreadable))
    throw FileError(folder.string() +
                    " holds only adapters, for PEFT: give the run's model, or a merged export");
}

}  // namespace

ModelSource ModelSource::open(const std::string& name) {
  std::string presets;
  for (const Preset& preset : kPresets) {
    if (name == preset.name) {
      const std::string text = absl::StrCat("{", preset.family, ",", preset.sizes, "}");
      return {nn::read_config(nn::Json::parse(text, name)), preset.recipe};
    }
    absl::StrAppend(&presets, presets.empty() ? "" : ", ", preset.name);
  }

  const nn::Path path = name;
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    throw FileError(absl::StrCat(
        "there is no model '", name, "': give a preset (", presets,
        "), a config.json, or a folder. Weft downloads nothing: `hf download NAME --local-dir DIR` does"));
  }
  ModelSource source;
  if (std::filesystem::is_directory(path, error)) {
    refuse_run_files(path);
    source.folder = path;
  } else if (path.extension() == ".safetensors") {
    throw FileError(name + " holds only weights: give the folder that has it and its config.json");
  }
  source.config = nn::read_config(nn::Json::read(source.folder.empty() ? path : path / "config.json"));
  const nn::Json seq = source.config->source[kSeqField];
  source.recipe.seq = nn::read_size(seq, std::min(source.recipe.seq, source.config->max_positions));
  return source;
}

nn::WeightSource ModelSource::weights(uint64_t seed) const {
  return nn::model_weights(*config, folder, seed);
}

std::unique_ptr<nn::LanguageModel> ModelSource::load(const nn::Placement& placement, uint64_t seed) const {
  require_room_for_weights(*config, placement);
  std::unique_ptr<nn::LanguageModel> model = config->build(placement);
  nn::fill_parameters(*model, weights(seed));
  return model;
}

void ModelSource::adapt(const nn::Adaptation& wanted) {
  if (!wanted.empty()) config = nn::adapted_config(*config, folder, wanted);
}

void ModelSource::set_field(const std::string& name, const std::string& value) {
  config = nn::read_config(config->source.with(name, value));
}

void ModelSource::set_seq(int64_t seq) {
  recipe.seq = seq;
  if (folder.empty() || nn::read_size(config->source[kSeqField], seq) < seq)
    set_field(kSeqField, std::to_string(seq));
}

int64_t ModelSource::longest_context() const {
  return nn::read_size(config->source[kSeqField], config->max_positions);
}

std::vector<int64_t> ModelSource::end_tokens() const {
  const nn::Path path = folder / "generation_config.json";
  std::error_code unreadable;
  if (folder.empty() || !std::filesystem::exists(path, unreadable)) return {};
  return nn::read_token_list(nn::Json::read(path)["eos_token_id"], config->vocabulary);
}

}  // namespace weft::train
