// Qwen3: dense, with a norm over each head of q and k, and a window for some layers.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_qwen3(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_biased_attention(json, config);
  attention.norm = QkNorm::each_head;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    attention.options.window = read_qwen_window(json, layer, layer >= json["max_window_layers"].integer());
    config.each_layer.push_back({attention, read_mlp(json, config)});
  }
}

}  // namespace

Family qwen3() {
  return {.architecture = "Qwen3ForCausalLM",
          .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
              "sliding_window": 4096, "max_window_layers": 28})",
          .read = read_qwen3};
}

}  // namespace weft::nn::families
