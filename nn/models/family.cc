#include "weft/nn/models/family.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/models/rope_config.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/moe/limits.h"

namespace weft::nn {
namespace {

RopeConfig read_rotation(const Json& json, const DecoderConfig& config, const RopeDefaults& defaults) {
  const Json partial = rope_field(json, "partial_rotary_factor");
  if (defaults.share == 1) require_default(partial, "1");
  const double share = read_positive(partial, defaults.share);
  const auto channels = static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(config.head_size));
  if (share > 1 || channels == 0 || channels % 2 != 0)
    partial.refuse(absl::StrCat("needs to give an even number of a head's ", config.head_size, " channels"));

  const Json theta = rope_field(json, "rope_theta");
  // As in transformers, `rope_scaling` wins: model cards tell users to add it to whatever is there.
  const bool is_older = json["rope_scaling"].present() && !json["rope_scaling"].keys().empty();
  const int64_t original =
      read_size(rope_field(json, "original_max_position_embeddings"), config.max_positions);
  return read_rope(json[is_older ? "rope_scaling" : "rope_parameters"], channels,
                   theta.present() ? read_theta(theta) : defaults.theta, original);
}

/// Only some families go by this list, so in the others it must not say anything else than they do.
void check_layer_types(const Json& field, const DecoderConfig& config) {
  for (size_t layer = 0; field.present() && layer < config.each_layer.size(); ++layer) {
    const auto* attention = std::get_if<AttentionShape>(&config.each_layer[layer].mixer);
    if (attention == nullptr) continue;
    const std::vector<Json> types = field.items();
    if (std::ssize(types) != config.layers)
      field.refuse(absl::StrCat("needs one entry for each of the ", config.layers, " layers"));
    const std::string type = attention->options.window == 0 ? "full_attention" : "sliding_attention";
    if (types[layer].string() != type) types[layer].refuse("but the other fields make this layer " + type);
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
    if (const auto* mlp = std::get_if<MlpShape>(&layer.feed_forward)) config.dense_width = mlp->width;
    if (const auto* mixture = std::get_if<MixtureShape>(&layer.feed_forward)) {
      ++config.routers;
      config.shared_width = mixture->shared_width;
    }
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
  const Json json = with_defaults(config->source, family.defaults);
  read_common_fields(json, *config);
  set_usual_parts(*config);
  family.read(json, *config);
  check_layer_types(json["layer_types"], *config);
  summarize_layers(*config);
  return config;
}

AttentionShape read_attention(const Json& json, const DecoderConfig& config, const RopeDefaults& defaults) {
  if (config.head_size == 0 || config.head_size % 2 != 0 || config.head_size > ops::kMaxHeadSize) {
    json["head_dim"].refuse(absl::StrCat("so a head has ", config.head_size,
                                         " channels; it needs an even number from 2 to ", ops::kMaxHeadSize));
  }
  return {.hidden = config.hidden,
          .options = {.heads = config.heads,
                      .kv_heads = config.kv_heads,
                      .head_size = config.head_size,
                      .norm_epsilon = static_cast<float>(config.norm_epsilon),
                      .scale = static_cast<float>(1 / std::sqrt(config.head_size))},
          .rope = read_rotation(json, config, defaults)};
}

AttentionShape read_biased_attention(const Json& json, const DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config);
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

MixtureShape read_mixture(const Json& json, const char* count, const char* width, DecoderConfig& config) {
  const int64_t most = std::min(ops::kMaxRoutedExperts, ModelConfig::kMaxExperts / config.layers);
  config.experts = either(json[count], json["num_local_experts"]).integer(1, most);
  config.expert_width = read_size(json[width]);
  config.top_k = json["num_experts_per_tok"].integer(1, std::min(config.experts, ops::kMaxSelected));
  return {.hidden = config.hidden,
          .experts = config.experts,
          .expert_width = config.expert_width,
          .routing = {.top_k = config.top_k}};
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
