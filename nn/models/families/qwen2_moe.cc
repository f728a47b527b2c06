// Qwen1.5-MoE and Qwen2-MoE: Qwen2's attention, and a shared expert with a sigmoid gate.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_qwen2_moe(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config);
  attention.has_qkv_bias = json["qkv_bias"].flag_or(true);
  MixtureShape mixture = read_qwen_shared_mixture(json, config);
  mixture.routing.renormalize = json["norm_topk_prob"].flag_or(false);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool usually_slides = layer % 2 == 0 && layer < json["max_window_layers"].integer();
    attention.options.window = read_qwen_window(json, layer, usually_slides);
    config.each_layer.push_back({attention, read_qwen_feed_forward(json, config, mixture, layer)});
  }
}

}  // namespace

Family qwen2_moe() {
  return {.architecture = "Qwen2MoeForCausalLM",
          .defaults = R"({"num_key_value_heads": 16, "max_position_embeddings": 32768, "sliding_window": 4096,
              "max_window_layers": 28, "router_aux_loss_coef": 0.001})",
          .read = read_qwen2_moe};
}

}  // namespace weft::nn::families
