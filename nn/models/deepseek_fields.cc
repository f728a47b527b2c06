#include "weft/nn/models/deepseek_fields.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "weft/nn/models/rope_config.h"
#include "weft/ops/attention/decode.h"
#include "weft/ops/moe/limits.h"

namespace weft::nn {
namespace {

ops::ExpertGroups read_groups(const Json& json, const DecoderConfig& config) {
  const int64_t count = json["n_group"].integer(1, std::min(config.experts, ops::kMaxExpertGroups));
  if (config.experts % count != 0 || (count > 1 && config.experts / count < 2))
    json["n_group"].refuse(
        absl::StrCat("needs to cut the ", config.experts, " experts into equal groups of 2 or more"));
  const int64_t selected = json["topk_group"].integer(ceil_div(config.top_k, config.experts / count), count);
  return {.count = count, .selected = selected, .top_two = count > 1};
}

/// A scaled rotation with `mscale_all_dim` sharpens the scores of all channels, rotated or not.
float latent_attention_scale(const Json& json, int64_t key_size) {
  const Json scaling = rope_section(json);
  const Json type = either(scaling["type"], scaling["rope_type"]);
  const bool is_scaled = type.present() && type.string() != "default";
  const double growth = is_scaled ? yarn_growth(read_positive(scaling["factor"]),
                                                read_non_negative(scaling["mscale_all_dim"], 0))
                                  : 1;
  return static_cast<float>(growth * growth / std::sqrt(key_size));
}

}  // namespace

LatentAttentionShape read_latent_attention(const Json& json, DecoderConfig& config) {
  if (config.kv_heads != config.heads)
    json["num_key_value_heads"].refuse("needs to equal num_attention_heads in latent attention");
  if (!json["rope_interleave"].flag_or(false)) json["rope_interleave"].refuse("but Weft supports only true");
  LatentHeads heads{
      .count = config.heads,
      .plain_size = read_size(json["qk_nope_head_dim"]),
      .rotated_size = json["qk_rope_head_dim"].integer(2, ops::kMaxCachedKeySize - ops::kMaxHeadSize),
      .value_size = json["v_head_dim"].integer(1, ops::kMaxHeadSize)};
  check_head_size(json["qk_rope_head_dim"], heads.rotated_size);
  check_head_size(json["qk_nope_head_dim"], heads.key_size());
  config.head_size = heads.key_size();

  const int64_t query_rank =
      json["q_lora_rank"].present() ? json["q_lora_rank"].integer(1, kMaxNormWidth) : 0;
  for (CheckpointNames& names : config.names) {
    names =
        names.with({{"latents.", query_rank > 0 ? "{q_a_proj,kv_a_proj_with_mqa}." : "kv_a_proj_with_mqa."},
                    {"q_norm", "q_a_layernorm.weight"},
                    {"q_up.", query_rank > 0 ? "q_b_proj." : "q_proj."},
                    {"kv_norm", "kv_a_layernorm.weight"},
                    {"kv_up.", "kv_b_proj."}});
  }
  const RopeConfig rope = read_rotation(json, config, heads.rotated_size);
  heads.scale = latent_attention_scale(json, heads.key_size());
  return {.hidden = config.hidden,
          .heads = heads,
          .query_rank = query_rank,
          .kv_rank = json["kv_lora_rank"].integer(1, ops::kMaxHeadSize),
          .rope = rope,
          // transformers does not pass rms_norm_eps to the latents' norms.
          .norm_epsilon = 1e-6F,
          .has_bias = json["attention_bias"].flag_or(false)};
}

MixtureShape read_grouped_mixture(const Json& json, DecoderConfig& config) {
  MixtureShape mixture = read_mixture(json, "n_routed_experts", "moe_intermediate_size", config);
  mixture.shared_width =
      config.expert_width * json["n_shared_experts"].integer(0, ModelConfig::kMaxSize / config.expert_width);
  mixture.routing = {.top_k = config.top_k,
                     .renormalize = json["norm_topk_prob"].flag_or(false),
                     .score = ops::RouterScore::sigmoid,
                     .scale = read_factor(json["routed_scaling_factor"]),
                     .groups = read_groups(json, config)};
  mixture.has_selection_bias = mixture.has_f32_logits = true;
  return mixture;
}

void read_dense_then_sparse_layers(const Json& json, DecoderConfig& config, const MixerShape& attention) {
  const MixtureShape mixture = read_grouped_mixture(json, config);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool is_dense = layer < json["first_k_dense_replace"].integer();
    config.each_layer.push_back({attention, is_dense ? FeedForwardShape(read_mlp(json, config)) : mixture});
  }
}

void skip_prediction_layers(const Json& json, DecoderConfig& config) {
  const Json drafts = either(json["num_nextn_predict_layers"], json["num_mtp_layers"]);
  const int64_t end = config.layers + (drafts.present() ? drafts.integer(0, ModelConfig::kMaxLayers) : 1);
  for (int64_t layer = config.layers; layer < end; ++layer)
    config.ignored_prefixes.push_back(absl::StrCat("model.layers.", layer, "."));
  config.skipped_layer_fields = {"num_nextn_predict_layers"};
  if (json["num_mtp_layers"].present()) config.skipped_layer_fields.emplace_back("num_mtp_layers");
}

}  // namespace weft::nn
