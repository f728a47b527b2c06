// Qwen3-MoE: Qwen3's attention, with one window for all layers. Any layer may be dense.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_qwen3_moe(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_biased_attention(json, config);
  attention.norm = QkNorm::each_head;
  if (json["use_sliding_window"].flag_or(false))
    attention.options.window = read_size(json["sliding_window"], 0);
  MixtureShape mixture = read_mixture(json, "num_experts", "moe_intermediate_size", config);
  mixture.routing.renormalize = json["norm_topk_prob"].flag_or(false);
  for (int64_t layer = 0; layer < config.layers; ++layer)
    config.each_layer.push_back({attention, read_qwen_feed_forward(json, config, mixture, layer)});
}

}  // namespace

Family qwen3_moe() {
  return {.architecture = "Qwen3MoeForCausalLM",
          .defaults = R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
              "router_aux_loss_coef": 0.001})",
          .read = read_qwen3_moe};
}

}  // namespace weft::nn::families
