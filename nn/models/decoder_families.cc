// Each family is a mapping of its config fields onto the one decoder.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "weft/nn/models/config_fields.h"
#include "weft/nn/models/decoder_config.h"
#include "weft/ops/attention/attention.h"

namespace weft::nn {
namespace {

float read_factor(const Json& field) { return static_cast<float>(read_positive(field, 1)); }

void read_attention_bias(const Json& json, DecoderConfig& config) {
  config.has_qkv_bias = config.has_output_bias = json["attention_bias"].flag_or(false);
}

Json expert_count(const Json& json) { return either(json["num_experts"], json["num_local_experts"]); }

void set_window(const Json& field, DecoderConfig& config) {
  for (DecoderConfig::Layer& layer : config.each_layer) layer.window = read_size(field, 0);
}

void read_llama(const Json& json, DecoderConfig& config) {
  read_attention_bias(json, config);
  config.has_dense_bias = json["mlp_bias"].flag_or(false);
}

void read_qwen3(const Json& json, DecoderConfig& config) {
  read_attention_bias(json, config);
  config.qk_norm = QkNorm::each_head;
  if (!json["use_sliding_window"].flag_or(false)) return;
  set_window(json["sliding_window"], config);
  const std::vector<Json> types =
      json["layer_types"].present() ? json["layer_types"].items() : std::vector<Json>();
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool slides = layer < std::ssize(types) ? types[layer].string() == "sliding_attention"
                                                  : layer >= json["max_window_layers"].integer();
    if (!slides) config.each_layer[layer].window = 0;
  }
}

void read_qwen3_moe(const Json& json, DecoderConfig& config) {
  read_attention_bias(json, config);
  config.qk_norm = QkNorm::each_head;
  if (json["use_sliding_window"].flag_or(false)) set_window(json["sliding_window"], config);
  read_experts(json, expert_count(json), json["moe_intermediate_size"], config);
  config.routing.renormalize = json["norm_topk_prob"].flag_or(false);
  const int64_t step = read_size(json["decoder_sparse_step"], 1);
  const std::vector<int64_t> dense =
      json["mlp_only_layers"].present() ? json["mlp_only_layers"].integers() : std::vector<int64_t>();
  for (int64_t layer = 0; layer < config.layers; ++layer)
    config.each_layer[layer].has_router = (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
}

void read_olmoe(const Json& json, DecoderConfig& config) {
  read_attention_bias(json, config);
  config.qk_norm = QkNorm::all_heads;
  require_default(json["clip_qkv"], "null");
  require_default(json["sliding_window"], "null");
  read_experts(json, expert_count(json), json["intermediate_size"], config);
  config.routing.renormalize = json["norm_topk_prob"].flag_or(false);
}

void read_mixtral(const Json& json, DecoderConfig& config) {
  set_window(json["sliding_window"], config);
  read_experts(json, expert_count(json), json["intermediate_size"], config);
  config.routing.renormalize = true;
  config.names = {.router = {"block_sparse_moe.gate.weight", "mlp.gate.weight"},
                  .each = "block_sparse_moe.experts.",
                  .gate = "w1.weight",
                  .up = "w3.weight",
                  .down = "w2.weight"};
}

void read_granitemoe(const Json& json, DecoderConfig& config) {
  read_attention_bias(json, config);
  read_experts(json, json["num_local_experts"], json["intermediate_size"], config);
  // Its softmax over the chosen logits is the softmax over all, renormalized.
  config.routing.renormalize = true;
  config.embedding_scale = read_factor(json["embedding_multiplier"]);
  config.attention_scale = read_factor(json["attention_multiplier"]);
  config.branch_scale = read_factor(json["residual_multiplier"]);
  config.logit_scale = 1 / read_factor(json["logits_scaling"]);
  config.names = {
      .router = {"block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"},
      .fused_gate_up = {"block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"},
      .fused_down = {"block_sparse_moe.output_linear.weight", "block_sparse_moe.experts.down_proj"},
      .each = ""};
}

ops::ExpertGroups read_groups(const Json& json, const DecoderConfig& config) {
  const int64_t count = json["n_group"].integer(1, config.experts);
  if (config.experts % count != 0 || (count > 1 && config.experts / count < 2))
    json["n_group"].refuse(
        absl::StrCat("needs to cut the ", config.experts, " experts into equal groups of 2 or more"));
  const int64_t selected = json["topk_group"].integer(ceil_div(config.top_k, config.experts / count), count);
  return {.count = count, .selected = selected, .top_two = count > 1};
}

void read_glm4_moe(const Json& json, DecoderConfig& config) {
  config.has_qkv_bias = json["attention_bias"].flag_or(false);
  if (json["use_qk_norm"].flag_or(false)) config.qk_norm = QkNorm::each_head;
  read_experts(json, either(json["n_routed_experts"], json["num_local_experts"]),
               json["moe_intermediate_size"], config);
  config.shared_width =
      config.expert_width * json["n_shared_experts"].integer(0, ModelConfig::kMaxSize / config.expert_width);
  config.routing = {.renormalize = json["norm_topk_prob"].flag_or(false),
                    .score = ops::RouterScore::sigmoid,
                    .scale = read_factor(json["routed_scaling_factor"]),
                    .groups = read_groups(json, config)};
  config.has_selection_bias = true;
  config.has_f32_router_logits = true;
  for (int64_t layer = 0; layer < config.layers; ++layer)
    config.each_layer[layer].has_router = layer >= json["first_k_dense_replace"].integer();
  const Json drafts = either(json["num_nextn_predict_layers"], json["num_mtp_layers"]);
  config.draft_layers = drafts.present() ? drafts.integer(0, ModelConfig::kMaxLayers) : 1;
}

struct Family {
  const char* model_type;
  const char* architecture;
  /// Fills in what the families do not share.
  void (*read_own_fields)(const Json& json, DecoderConfig& config);
  /// What transformers takes for a field that is left out. The main sizes have none here: they must be given.
  const char* defaults;
  double default_theta = 10000;
  /// The default partial_rotary_factor. A family with 1 has no other.
  double turning_share = 1;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"glm4_moe", "Glm4MoeForCausalLM", read_glm4_moe,
     R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "n_group": 1,
         "topk_group": 1, "n_shared_experts": 1, "first_k_dense_replace": 1, "norm_topk_prob": true})",
     10000, 0.5},
    {"granitemoe", "GraniteMoeForCausalLM", read_granitemoe, R"({"router_aux_loss_coef": 0.001})"},
    {"llama", "LlamaForCausalLM", read_llama, "{}"},
    {"mixtral", "MixtralForCausalLM", read_mixtral,
     R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
         "router_aux_loss_coef": 0.001})",
     1e6},
    {"olmoe", "OlmoeForCausalLM", read_olmoe,
     R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "pad_token_id": 1,
         "router_aux_loss_coef": 0.01})"},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3,
     R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768, "sliding_window": 4096,
         "max_window_layers": 28})"},
    {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe,
     R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
         "router_aux_loss_coef": 0.001})"},
});

void read_rotation(const Json& json, const Family& family, DecoderConfig& config) {
  if (config.head_size == 0 || config.head_size % 2 != 0 || config.head_size > ops::kMaxHeadSize) {
    json["head_dim"].refuse(absl::StrCat("so a head has ", config.head_size,
                                         " channels; it needs an even number from 2 to ", ops::kMaxHeadSize));
  }
  const Json partial = rope_field(json, "partial_rotary_factor");
  if (family.turning_share == 1) require_default(partial, "1");
  const double share = read_positive(partial, family.turning_share);
  const auto channels = static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(config.head_size));
  if (share > 1 || channels == 0 || channels % 2 != 0)
    partial.refuse(absl::StrCat("needs to give an even number of a head's ", config.head_size, " channels"));

  const Json theta = rope_field(json, "rope_theta");
  // As in transformers, `rope_scaling` wins: model cards tell users to add it to whatever is there.
  const bool is_older = json["rope_scaling"].present() && !json["rope_scaling"].keys().empty();
  const int64_t original =
      read_size(rope_field(json, "original_max_position_embeddings"), config.max_positions);
  config.rope = read_rope(json[is_older ? "rope_scaling" : "rope_parameters"], channels,
                          theta.present() ? read_theta(theta) : family.default_theta, original);
}

/// Only some families go by this list, so in the others it must not say anything else than they do.
void check_layer_types(const Json& field, const DecoderConfig& config) {
  if (!field.present()) return;
  const std::vector<Json> types = field.items();
  if (std::ssize(types) != config.layers)
    field.refuse(absl::StrCat("needs one entry for each of the ", config.layers, " layers"));
  for (size_t layer = 0; layer < types.size(); ++layer) {
    const std::string type = config.each_layer[layer].window == 0 ? "full_attention" : "sliding_attention";
    if (types[layer].string() != type) types[layer].refuse("but the other fields make this layer " + type);
  }
}

}  // namespace

std::vector<std::string> decoder_model_types() {
  std::vector<std::string> types(kFamilies.size());
  std::ranges::transform(kFamilies, types.begin(), &Family::model_type);
  return types;
}

std::shared_ptr<const ModelConfig> read_decoder_config(const Json& json) {
  const auto* family = std::ranges::find(kFamilies, json["model_type"].string(), &Family::model_type);
  if (family == kFamilies.end()) json["model_type"].refuse("which is no family of the decoder");
  const Json fields = with_defaults(json, family->defaults);
  DecoderConfig config;
  config.source = json;
  config.architecture = family->architecture;
  read_common_fields(fields, config);
  read_rotation(fields, *family, config);
  config.attention_scale = static_cast<float>(1 / std::sqrt(config.head_size));
  config.each_layer.resize(config.layers);
  family->read_own_fields(fields, config);
  check_layer_types(fields["layer_types"], config);

  config.routing.top_k = config.top_k;
  for (DecoderConfig::Layer& layer : config.each_layer) {
    layer.has_router = layer.has_router && config.experts > 0;
    config.routers += layer.has_router ? 1 : 0;
  }
  if (config.routers < config.layers) config.dense_width = read_size(fields["intermediate_size"]);
  return std::make_shared<const DecoderConfig>(std::move(config));
}

}  // namespace weft::nn
