// DeepSeek-V3: latent attention, a grouped sigmoid router with shared experts, and dense first layers.
#include "weft/nn/models/deepseek_fields.h"

namespace weft::nn::families {
namespace {

void read_deepseek_v3(const Json& json, DecoderConfig& config) {
  // The published code reads these, and transformers has their values built in.
  require_default(json["scoring_func"], R"("sigmoid")");
  require_default(json["topk_method"], R"("noaux_tc")");
  require_default(json["moe_layer_freq"], "1");
  const LatentAttentionShape attention = read_latent_attention(json, config);
  read_dense_then_sparse_layers(json, config, attention);
  skip_prediction_layers(json, config);
}

}  // namespace

Family deepseek_v3() {
  return {.architecture = "DeepseekV3ForCausalLM",
          .defaults = R"({"max_position_embeddings": 4096, "q_lora_rank": 1536, "kv_lora_rank": 512,
              "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": true,
              "n_group": 8, "topk_group": 4, "n_shared_experts": 1, "first_k_dense_replace": 3,
              "norm_topk_prob": true, "routed_scaling_factor": 2.5})",
          .read = read_deepseek_v3};
}

}  // namespace weft::nn::families
