// GLM-4.5: DeepSeek-V3's grouped sigmoid router and shared experts, dense first layers, and partial RoPE.
#include "weft/nn/models/deepseek_fields.h"

namespace weft::nn::families {
namespace {

void read_glm4_moe(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config, {.share = 0.5});
  attention.has_qkv_bias = json["attention_bias"].flag_or(false);
  if (json["use_qk_norm"].flag_or(false)) attention.norm = QkNorm::each_head;

  read_dense_then_sparse_layers(json, config, attention);
  skip_prediction_layers(json, config);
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
