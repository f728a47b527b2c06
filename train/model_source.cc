#include "weft/train/model_source.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/model_weights.h"
#include "weft/nn/adapt/peft_reader.h"
#include "weft/nn/models/config_fields.h"
#include "weft/nn/models/saved_config.h"
#include "weft/train/memory.h"
#include "weft/train/run_folder.h"
#include "weft/train/run_notes.h"
#include "weft/train/source_weights.h"

namespace weft::train {
namespace {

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

/// What the run started from has it, and so has the run's model.
void find_tokenizer(const distributed::Checkpoint& checkpoint, ModelSource& source) {
  const auto note = [&](const char* key) { return read_note(checkpoint.notes(), key); };
  const bool is_named = !note("--tokenizer").empty();
  nn::Path origin = note(is_named ? "--tokenizer" : kTokenizerNote);
  if (origin.empty()) origin = note("--model");
  const nn::Path model = checkpoint.path() / "../../model";
  std::error_code ignored;
  // Only a preset has a name that is not an absolute path.
  const bool is_there = origin.is_absolute() && exists(origin, ignored);
  const bool is_model_folder = is_there && is_directory(origin, ignored);
  const bool has_tokenizer =
      is_model_folder ? exists(origin / "tokenizer.json", ignored) : is_there && origin != note("--model");
  // The model beside it may still be that of a run which this one overwrites.
  if (!has_tokenizer && exists(model / "config.json", ignored) &&
      config_change(nn::Json::read(model / "config.json"), config_of(checkpoint)).empty()) {
    source.tokenizer = model.lexically_normal();
  } else if (has_tokenizer || is_model_folder) {
    source.tokenizer = origin;
  } else if (origin.is_absolute() && !is_there) {
    source.warnings.push_back(origin.string() + " is gone, so the model has no tokenizer");
  }
}

/// Finds the weights in a model's folder, a checkpoint or a run's folder.
ModelSource open_folder(const nn::Path& path) {
  ModelSource source{.folder = path};
  std::error_code unreadable;
  if (exists(path / "config.json", unreadable)) return {.folder = path, .tokenizer = path};
  std::vector<std::string> passed_over;
  if (distributed::is_checkpoint(path)) {
    source.checkpoint.emplace(path);
  } else if (const auto latest = RunFolder::latest(path, &passed_over)) {
    if (const auto* checkpoint = std::get_if<distributed::Checkpoint>(&*latest))
      source.checkpoint = *checkpoint;
    source.folder = source.checkpoint ? source.checkpoint->path() : std::get<nn::Path>(*latest);
  } else if (nn::has_peft_adapters(path)) {
    throw FileError(path.string() +
                    " holds only adapters, for PEFT: give it as --adapters, and its base as --model");
  } else {
    throw FileError(
        path.string() +
        " has no config.json, so it is neither a run's folder with a checkpoint or a model, nor a "
        "model's folder");
  }
  for (const std::string& problem : passed_over)
    source.warnings.push_back("passing over a checkpoint: " + problem);
  if (source.checkpoint) {
    find_tokenizer(*source.checkpoint, source);
    source.added_tokens = read_list_note(source.checkpoint->notes(), kAddedTokensNote);
  } else {
    source.tokenizer = source.folder;
  }
  return source;
}

}  // namespace

ModelSource ModelSource::open(const std::string& name) { return open(name, nn::Purpose::training); }

ModelSource ModelSource::open(const std::string& name, nn::Purpose purpose) {
  std::string presets;
  for (const Preset& preset : kPresets) {
    if (name == preset.name) {
      const std::string text = absl::StrCat("{", preset.family, ",", preset.sizes, "}");
      return {nn::read_config(nn::Json::parse(text, name), purpose), preset.recipe};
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
    source = open_folder(path);
  } else if (path.extension() == ".safetensors") {
    throw FileError(name + " holds only weights: give the folder that has it and its config.json");
  }
  source.config = nn::read_config(
      source.checkpoint ? config_of(*source.checkpoint)
                        : nn::Json::read(source.folder.empty() ? path : source.folder / "config.json"),
      purpose);
  const nn::Json seq = source.config->source[nn::kSeqField];
  source.recipe.seq = nn::read_size(seq, std::min(source.recipe.seq, source.config->max_positions));
  if (!source.folder.empty() && nn::has_peft_adapters(source.folder)) source.load_adapters(source.folder);
  return source;
}

nn::WeightSource ModelSource::weights(uint64_t seed) const { return source_weights(*this, seed); }

std::unique_ptr<nn::LanguageModel> ModelSource::load(const nn::Placement& placement, uint64_t seed) const {
  require_room_for_weights(*config, placement);
  std::unique_ptr<nn::LanguageModel> model = config->build(placement);
  nn::fill_parameters(*model, weights(seed));
  return model;
}

void ModelSource::adapt(const nn::Adaptation& wanted) {
  // A folder that was published quantized has its tensors' names noted too, for a later export.
  if (!wanted.empty() || config->adaptation.experts)
    config = nn::adapted_config(*config, checkpoint ? nn::Path() : folder, wanted);
}

void ModelSource::decode_experts() {
  nn::Adaptation adaptation = config->adaptation;
  adaptation.experts.reset();
  config = nn::readapted(*config, adaptation);
}

void ModelSource::load_adapters(const nn::Path& peft_folder) {
  if (config->adaptation.lora) {
    throw ValueError(absl::StrCat("the model has adapters already, and ", peft_folder.string(),
                                  " has more: merge the first with weft export"));
  }
  adapters = std::make_shared<const nn::PeftAdapters>(*config, peft_folder);
  adapt(adapters->adaptation());
}

void ModelSource::set_field(const std::string& name, const std::string& value) {
  config = nn::read_config(nn::with_text_field(config->source, name, value), config->purpose);
}

void ModelSource::set_seq(int64_t seq) {
  recipe.seq = seq;
  if (folder.empty() || nn::read_size(config->source[nn::kSeqField], seq) < seq)
    config = nn::read_config(config->source.with(nn::kSeqField, std::to_string(seq)), config->purpose);
}

int64_t ModelSource::longest_context() const {
  return nn::read_size(config->source[nn::kSeqField], config->max_positions);
}

nn::Json ModelSource::generation_config() const {
  if (checkpoint && checkpoint->notes().contains(kGenerationConfigNote))
    return nn::Json::parse(checkpoint->notes().at(kGenerationConfigNote), checkpoint->path().string());
  const nn::Path path = (checkpoint ? tokenizer : folder) / "generation_config.json";
  std::error_code unreadable;
  return path.has_parent_path() && exists(path, unreadable) ? nn::Json::read(path) : nn::Json();
}

std::vector<int64_t> ModelSource::end_tokens() const {
  return nn::read_token_list(generation_config()["eos_token_id"], config->vocabulary);
}

}  // namespace weft::train
