// Gemma 4: sandwich norms, GeGLU, soft-capped logits, and full layers whose heads differ from the sliding
// ones'. The MoE models have routed experts beside each dense MLP.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "weft/nn/models/family.h"
#include "weft/nn/models/rope_config.h"
#include "weft/ops/moe/activations.h"

namespace weft::nn::families {
namespace {

/// The fields that give one layer's heads.
struct GemmaHeads {
  Json size;
  Json kv_heads;
};

GemmaHeads find_gemma_heads(const Json& json, const DecoderConfig& config, int64_t layer, bool is_full) {
  GemmaHeads heads{json["head_dim"], json["num_key_value_heads"]};
  const Json each = json["per_layer_config"];
  if (!each.present()) {
    if (is_full) heads.size = json["global_head_dim"];
    if (is_full && json["attention_k_eq_v"].flag_or(false) && json["num_global_key_value_heads"].present())
      heads.kv_heads = json["num_global_key_value_heads"];
    return heads;
  }
  for (const std::string& key : each.keys()) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(key, &number) || number < 0 || number >= config.layers)
      each[key].refuse(absl::StrCat("but its key is not one of the ", config.layers, " layers"));
    if (number != layer) continue;
    for (const std::string& name : each[key].keys()) {
      if (name != "head_dim" && name != "num_key_value_heads")
        each[key][name].refuse("but Weft supports only head_dim and num_key_value_heads for a layer");
      (name == "head_dim" ? heads.size : heads.kv_heads) = each[key][name];
    }
  }
  return heads;
}

/// Proportional RoPE has the frequencies of a whole head, but rotates only the fastest pairs.
RopeConfig read_gemma_rope(const Json& section, const DecoderConfig& config, int64_t head_size) {
  const double theta = read_theta(section["rope_theta"]);
  const Json share = section["partial_rotary_factor"];
  if (section["rope_type"].string() != "proportional") {
    RopeConfig whole = read_rope(section, head_size, theta, config.max_positions);
    require_default(share, "1");
    return whole;
  }
  if (read_positive(share, 1) > 1) share.refuse("needs to be at most 1");
  RopeConfig rope = read_rope(with_defaults(section, R"({"factor": 1})").with("rope_type", R"("linear")"),
                              head_size, theta, config.max_positions);
  const auto rotated = static_cast<int64_t>(read_positive(share, 1) * static_cast<double>(head_size) / 2);
  std::fill(rope.frequencies.begin() + rotated, rope.frequencies.end(), 0);
  return rope;
}

AttentionShape read_gemma_attention(const Json& json, const DecoderConfig& config, int64_t layer,
                                    bool is_full) {
  const GemmaHeads fields = find_gemma_heads(json, config, layer, is_full);
  const int64_t size = read_size(fields.size);
  check_head_size(fields.size, size);
  const int64_t kv_heads = read_size(fields.kv_heads);
  if (config.heads % kv_heads != 0)
    fields.kv_heads.refuse(absl::StrCat("needs to divide num_attention_heads, ", config.heads));
  const bool has_bias = json["attention_bias"].flag_or(false);
  return {.hidden = config.hidden,
          .options = {.heads = config.heads,
                      .kv_heads = kv_heads,
                      .head_size = size,
                      .norm_epsilon = static_cast<float>(config.norm_epsilon),
                      .scale = 1,
                      .window = is_full ? 0 : read_size(json["sliding_window"])},
          .rope = read_gemma_rope(json["rope_parameters"][is_full ? "full_attention" : "sliding_attention"],
                                  config, size),
          .norm = QkNorm::each_head,
          .has_qkv_bias = has_bias,
          .has_output_bias = has_bias,
          .features = {.normalizes_values = true,
                       .has_keys_as_values = is_full && json["attention_k_eq_v"].flag_or(false)}};
}

FeedForwardShape read_gemma_feed_forward(const Json& json, DecoderConfig& config) {
  require_default(json["hidden_activation"], R"("gelu_pytorch_tanh")");
  MlpShape dense = read_mlp(json, config);
  dense.activation = ops::Geglu();
  if (!json["enable_moe_block"].flag_or(false)) return dense;
  MixtureShape mixture = read_mixture(json, "num_experts", "moe_intermediate_size", config, "top_k_experts");
  mixture.routing.renormalize = true;
  mixture.activation = ops::Geglu();
  mixture.has_expert_scales = true;
  return ParallelMixtureShape{dense, mixture, static_cast<float>(config.norm_epsilon)};
}

void read_gemma4_text(const Json& json, DecoderConfig& config) {
  // The small models have per-layer embeddings, and layers that share keys and values.
  require_default(json["hidden_size_per_layer_input"], "0");
  require_default(json["num_kv_shared_layers"], "0");
  // With "vision", only the tokens of images look ahead.
  require_default(json["use_bidirectional_attention"], R"("vision")");

  const FeedForwardShape feed_forward = read_gemma_feed_forward(json, config);
  const std::vector<std::string> types =
      read_layer_list(json["layer_types"], config, {"sliding_attention", "full_attention"});
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool is_full =
        layer == config.layers - 1 || (types.empty() ? layer % 6 == 5 : types[layer] == "full_attention");
    config.each_layer.push_back({read_gemma_attention(json, config, layer, is_full), feed_forward});
  }
  config.residual = SandwichShape{config.hidden, static_cast<float>(config.norm_epsilon),
                                  std::holds_alternative<MlpShape>(feed_forward)};
  config.embedding_scale = std::sqrt(static_cast<float>(config.hidden));
  config.logit_cap = read_factor(json["final_logit_softcapping"], 0);
  config.names = {
      CheckpointNames::modules().with({{"attention_output_norm", "post_attention_layernorm.weight"},
                                       {"feed_forward_norm", "pre_feedforward_layernorm.weight"},
                                       {"feed_forward_output_norm", "post_feedforward_layernorm.weight"},
                                       {"stream_scale", "layer_scalar"},
                                       {"parallel.", ""},
                                       {"dense_norm", "pre_feedforward_layernorm.weight"},
                                       {"dense_output_norm", "post_feedforward_layernorm_1.weight"},
                                       {"mixture_norm", "pre_feedforward_layernorm_2.weight"},
                                       {"mixture_output_norm", "post_feedforward_layernorm_2.weight"},
                                       {"mixture.", ""},
                                       {"router_norm", "router.scale"},
                                       {"router", "router.proj.weight"},
                                       {"expert_scales", "router.per_expert_scale"}})};
}

}  // namespace

Family gemma4_text() {
  return {.architecture = "Gemma4ForCausalLM",
          .defaults =
              R"({"num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "sliding_window": 512,
              "max_position_embeddings": 131072, "tie_word_embeddings": true, "pad_token_id": 0, "eos_token_id": 1,
              "hidden_size_per_layer_input": 256, "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
                "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}}})",
          .read = read_gemma4_text,
          .reads_layer_configs = true};
}

}  // namespace weft::nn::families
