#include "weft/nn/models/family.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/models/rope_config.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/moe/limits.h"

namespace weft::nn {
namespace {

std::vector<Json> layer_items(const Json& field, const DecoderConfig& config) {
  std::vector<Json> items = field.items();
  if (std::ssize(items) != config.layers)
    field.refuse(absl::StrCat("needs one entry for each of the ", config.layers, " layers"));
  return items;
}

/// Only some families go by this list, so in the others it must not say anything else than they do.
void check_layer_types(const Json& field, const DecoderConfig& config) {
  for (size_t layer = 0; field.present() && layer < config.each_layer.size(); ++layer) {
    const auto* attention = std::get_if<AttentionShape>(&config.each_layer[layer].mixer);
    if (attention == nullptr) continue;
    const std::string type = attention->options.window == 0 ? "full_attention" : "sliding_attention";
    const Json listed = layer_items(field, config)[layer];
    if (listed.string() != type) listed.refuse("but the other fields make this layer " + type);
  }
}

/// What a family need not set if it is like Llama.
void set_usual_parts(DecoderConfig& config) {
  config.residual = PreNormShape{config.hidden, static_cast<float>(config.norm_epsilon)};
  config.embedding_initializer = normally_distributed(config.initial_deviation);
  config.matrix_initializer = [same = config.embedding_initializer](int64_t /*fan_in*/) { return same; };
  config.names = {CheckpointNames::saved(), CheckpointNames::modules()};
}

/// Sets the sizes of `ModelConfig` that follow from the layers.
void summarize_layers(DecoderConfig& config) {
  for (const DecoderConfig::Layer& layer : config.each_layer) {
    if (const auto* parallel = std::get_if<ParallelMixtureShape>(&layer.feed_forward)) {
      ++config.routers;
      config.shared_width = parallel->dense.width;
    }
    if (const auto* mlp = std::get_if<MlpShape>(&layer.feed_forward)) config.dense_width = mlp->width;
    if (const auto* mixture = std::get_if<MixtureShape>(&layer.feed_forward)) {
      ++config.routers;
      config.shared_width = mixture->shared_width;
    }
  }
}

/// The fields of a multimodal model's text model. The outer config says whether the head is tied.
Json text_fields(const Json& outer) {
  const Json text = outer["text_config"];
  if (!text.present()) text.refuse("needs to describe the text model");
  const Json tied = outer["tie_word_embeddings"];
  return tied.present() ? text.with("tie_word_embeddings", tied.flag() ? "true" : "false") : text;
}

/// A text model's tensors are under "model.", and under "model.language_model." if there are towers.
void set_name_prefixes(const Family& family, DecoderConfig& config) {
  std::vector<CheckpointNames> others = config.names;
  for (CheckpointNames& names : family.towers.empty() ? others : config.names) {
    for (auto& [key, translation] : names.steps) {
      if (translation.starts_with("model.")) translation.insert(std::strlen("model."), "language_model.");
    }
  }
  if (!family.reads_either_prefix) return;
  others.push_back(config.names.back());
  config.names.insert(config.names.end(), others.begin(), others.end());
}

/// Fits a text model's config to the multimodal model around it.
void nest_in_towers(const Family& family, DecoderConfig& config) {
  config.ignored_prefixes.insert(config.ignored_prefixes.end(), family.towers.begin(), family.towers.end());
  for (const int64_t token : read_token_list(config.source["eos_token_id"], config.vocabulary)) {
    if (std::ranges::count(config.end_tokens, token) == 0) config.end_tokens.push_back(token);
  }
}

Family find_family(const Json& model_type) {
  std::vector<std::string> known;
  for (const auto& [name, family] : all_families()) {
    if (model_type.present() && model_type.string() == name) return family;
    known.push_back(name);
  }
  model_type.refuse("needs to be a family that Weft knows: " + absl::StrJoin(known, ", "));
}

}  // namespace

std::shared_ptr<const ModelConfig> read_config(const Json& stored) {
  return read_config(stored, Purpose::training);
}

std::shared_ptr<const ModelConfig> read_config(const Json& stored, Purpose purpose) {
  const auto config = std::make_shared<DecoderConfig>();
  config->source = as_family(stored);
  config->purpose = purpose;
  const Family family = find_family(config->source["model_type"]);
  config->architecture = family.architecture;
  const bool is_nested = !family.towers.empty();
  const Json json = with_defaults(is_nested ? text_fields(config->source) : config->source, family.defaults);
  read_common_fields(json, *config);
  if (!family.reads_layer_configs) require_default(json["per_layer_config"], "{}");
  config->adaptation = read_adaptation(config->source);
  set_usual_parts(*config);
  family.read(json, *config);
  set_name_prefixes(family, *config);
  if (is_nested) nest_in_towers(family, *config);
  check_layer_types(json["layer_types"], *config);
  summarize_layers(*config);
  // Only routed experts stay quantized once a checkpoint is read.
  if (config->routers == 0) config->adaptation.experts.reset();
  return config;
}

Family with_towers(Family text, const char* architecture, std::vector<std::string> towers) {
  text.architecture = architecture;
  text.towers = std::move(towers);
  return text;
}

RopeConfig read_rotation(const Json& json, const DecoderConfig& config, int64_t head_size,
                         const RopeDefaults& defaults) {
  const Json partial = rope_field(json, "partial_rotary_factor");
  if (defaults.share == 1) require_default(partial, "1");
  const double share = read_positive(partial, defaults.share);
  const auto channels = static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(head_size));
  if (share > 1 || channels == 0 || channels % 2 != 0)
    partial.refuse(absl::StrCat("needs to give an even number of a head's ", head_size, " channels"));

  const Json theta = rope_field(json, "rope_theta");
  const int64_t original =
      read_size(rope_field(json, "original_max_position_embeddings"), config.max_positions);
  return read_rope(rope_section(json), channels, theta.present() ? read_theta(theta) : defaults.theta,
                   original);
}

void check_head_size(const Json& field, int64_t size) {
  if (size == 0 || size % 2 != 0 || size > ops::kMaxHeadSize) {
    field.refuse(absl::StrCat("so a head has ", size, " channels; it needs an even number from 2 to ",
                              ops::kMaxHeadSize));
  }
}

std::vector<std::string> read_layer_list(const Json& field, const DecoderConfig& config,
                                         const std::vector<std::string>& known) {
  if (!field.present()) return {};
  std::vector<std::string> words;
  for (const Json& item : layer_items(field, config)) {
    words.push_back(item.string());
    if (std::ranges::count(known, words.back()) == 0)
      item.refuse("needs to be " + absl::StrJoin(known, " or "));
  }
  return words;
}

AttentionShape read_attention(const Json& json, const DecoderConfig& config, const RopeDefaults& defaults) {
  check_head_size(json["head_dim"], config.head_size);
  return {.hidden = config.hidden,
          .options = {.heads = config.heads,
                      .kv_heads = config.kv_heads,
                      .head_size = config.head_size,
                      .norm_epsilon = static_cast<float>(config.norm_epsilon),
                      .scale = static_cast<float>(1 / std::sqrt(config.head_size))},
          .rope = read_rotation(json, config, config.head_size, defaults)};
}

AttentionShape read_biased_attention(const Json& json, const DecoderConfig& config,
                                     const RopeDefaults& defaults) {
  AttentionShape attention = read_attention(json, config, defaults);
  attention.has_qkv_bias = attention.has_output_bias = json["attention_bias"].flag_or(false);
  return attention;
}

int64_t read_qwen_window(const Json& json, int64_t layer, bool usually_slides) {
  if (!json["use_sliding_window"].flag_or(false)) return 0;
  const std::vector<Json> types =
      json["layer_types"].present() ? json["layer_types"].items() : std::vector<Json>();
  const bool slides =
      layer < std::ssize(types) ? types[layer].string() == "sliding_attention" : usually_slides;
  return slides ? read_size(json["sliding_window"], 0) : 0;
}

MlpShape read_mlp(const Json& json, const DecoderConfig& config) {
  return {.hidden = config.hidden, .width = read_size(json["intermediate_size"])};
}

MixtureShape read_mixture(const Json& json, const char* count, const char* width, DecoderConfig& config,
                          const char* top_k) {
  const int64_t most = std::min(ops::kMaxRoutedExperts, ModelConfig::kMaxExperts / config.layers);
  config.experts = either(json[count], json["num_local_experts"]).integer(1, most);
  config.expert_width = read_size(json[width]);
  config.top_k = json[top_k].integer(1, std::min(config.experts, ops::kMaxSelected));
  return {.hidden = config.hidden,
          .experts = config.experts,
          .expert_width = config.expert_width,
          .routing = {.top_k = config.top_k}};
}

MixtureShape read_qwen_shared_mixture(const Json& json, DecoderConfig& config) {
  MixtureShape mixture = read_mixture(json, "num_experts", "moe_intermediate_size", config);
  mixture.shared_width = read_size(json["shared_expert_intermediate_size"]);
  mixture.has_shared_gate = true;
  for (CheckpointNames& names : config.names)
    names = names.with({{"shared.", "shared_expert."}, {"shared_gate", "shared_expert_gate.weight"}});
  return mixture;
}

FeedForwardShape read_qwen_feed_forward(const Json& json, const DecoderConfig& config,
                                        const MixtureShape& mixture, int64_t layer) {
  const Json dense = json["mlp_only_layers"];
  const bool is_listed = dense.present() && std::ranges::count(dense.integers(), layer) > 0;
  if (is_listed || (layer + 1) % read_size(json["decoder_sparse_step"], 1) != 0)
    return read_mlp(json, config);
  return mixture;
}

}  // namespace weft::nn
