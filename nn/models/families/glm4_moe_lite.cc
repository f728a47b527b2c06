// GLM-4.7-Flash: DeepSeek-V3's layers, with a list that says which of them are dense.
#include "weft/nn/models/deepseek_fields.h"

namespace weft::nn::families {
namespace {

void read_glm4_moe_lite(const Json& json, DecoderConfig& config) {
  const LatentAttentionShape attention = read_latent_attention(json, config);
  const MixtureShape mixture = read_grouped_mixture(json, config);
  const std::vector<std::string> types =
      read_layer_list(json["mlp_layer_types"], config, {"dense", "sparse"});
  if (types.empty()) require_default(json["first_k_dense_replace"], "1");
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool is_dense = types.empty() ? layer == 0 : types[layer] == "dense";
    config.each_layer.push_back({attention, is_dense ? FeedForwardShape(read_mlp(json, config)) : mixture});
  }
  skip_prediction_layers(json, config);
}

}  // namespace

Family glm4_moe_lite() {
  return {.architecture = "Glm4MoeLiteForCausalLM",
          .defaults = R"({"max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 768,
              "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
              "rope_interleave": true, "n_group": 1, "topk_group": 1, "n_shared_experts": 1,
              "norm_topk_prob": true, "routed_scaling_factor": 1.8})",
          .read = read_glm4_moe_lite};
}

}  // namespace weft::nn::families
