#include "weft/nn/models/family.h"

namespace weft::nn {
namespace {

void read_own_fields(const Json& json, DecoderConfig& config) {
  config.experts = read_size(either(json["num_experts"], json["num_local_experts"]));
  config.expert_width = read_size(json["moe_intermediate_size"]);
  config.top_k = json["num_experts_per_tok"].integer(1, config.experts);
  config.renormalize = json["norm_topk_prob"].flag_or(false);
  // `sliding_window` and `intermediate_size` have no effect unless one of these differs.
  require_default(json["use_sliding_window"], "false");
  require_default(json["decoder_sparse_step"], "1");
  require_default(json["mlp_only_layers"], "[]");
}

}  // namespace

const Family kQwen3Moe = {
    .model_type = "qwen3_moe",
    .architecture = "Qwen3MoeForCausalLM",
    .read_own_fields = read_own_fields,
    .names = {.embedding = "model.embed_tokens.weight",
              .final_norm = "model.norm.weight",
              .head = "lm_head.weight",
              .layers = "model.layers.",
              .attention_norm = "input_layernorm.weight",
              .q = "self_attn.q_proj.weight",
              .k = "self_attn.k_proj.weight",
              .v = "self_attn.v_proj.weight",
              .q_norm = "self_attn.q_norm.weight",
              .k_norm = "self_attn.k_norm.weight",
              .attention_output = "self_attn.o_proj.weight",
              .experts_norm = "post_attention_layernorm.weight",
              .router = "mlp.gate.weight",
              .fused_gate_up = "mlp.experts.gate_up_proj",
              .fused_down = "mlp.experts.down_proj",
              .experts = "mlp.experts.",
              .gate = "gate_proj.weight",
              .up = "up_proj.weight",
              .down = "down_proj.weight"},
};

}  // namespace weft::nn
