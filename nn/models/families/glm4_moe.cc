// GLM-4.5: DeepSeek-V3's grouped sigmoid router and shared experts, dense first layers, and partial RoPE.
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/nn/models/family.h"
#include "weft/ops/moe/limits.h"

namespace weft::nn::families {
namespace {

ops::ExpertGroups read_groups(const Json& json, const DecoderConfig& config) {
  const int64_t count = json["n_group"].integer(1, std::min(config.experts, ops::kMaxExpertGroups));
  if (config.experts % count != 0 || (count > 1 && config.experts / count < 2))
    json["n_group"].refuse(
        absl::StrCat("needs to cut the ", config.experts, " experts into equal groups of 2 or more"));
  const int64_t selected = json["topk_group"].integer(ceil_div(config.top_k, config.experts / count), count);
  return {.count = count, .selected = selected, .top_two = count > 1};
}

void read_glm4_moe(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config, {.share = 0.5});
  attention.has_qkv_bias = json["attention_bias"].flag_or(false);
  if (json["use_qk_norm"].flag_or(false)) attention.norm = QkNorm::each_head;

  MixtureShape mixture = read_mixture(json, "n_routed_experts", "moe_intermediate_size", config);
  mixture.shared_width =
      config.expert_width * json["n_shared_experts"].integer(0, ModelConfig::kMaxSize / config.expert_width);
  mixture.routing = {.top_k = config.top_k,
                     .renormalize = json["norm_topk_prob"].flag_or(false),
                     .score = ops::RouterScore::sigmoid,
                     .scale = read_factor(json["routed_scaling_factor"]),
                     .groups = read_groups(json, config)};
  mixture.has_selection_bias = mixture.has_f32_logits = true;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool is_dense = layer < json["first_k_dense_replace"].integer();
    config.each_layer.push_back({attention, is_dense ? FeedForwardShape(read_mlp(json, config)) : mixture});
  }

  // The layers of multi-token prediction follow the last one.
  const Json drafts = either(json["num_nextn_predict_layers"], json["num_mtp_layers"]);
  const int64_t end = config.layers + (drafts.present() ? drafts.integer(0, ModelConfig::kMaxLayers) : 1);
  for (int64_t layer = config.layers; layer < end; ++layer)
    config.ignored_prefixes.push_back(absl::StrCat("model.layers.", layer, "."));
  config.skipped_layer_fields = {"num_nextn_predict_layers"};
  if (json["num_mtp_layers"].present()) config.skipped_layer_fields.emplace_back("num_mtp_layers");
}

}  // namespace

Family glm4_moe() {
  return {.architecture = "Glm4MoeForCausalLM",
          .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
              "n_group": 1, "topk_group": 1, "n_shared_experts": 1, "first_k_dense_replace": 1,
              "norm_topk_prob": true})",
          .read = read_glm4_moe};
}

}  // namespace weft::nn::families
