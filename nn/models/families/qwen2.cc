// Qwen2 and Qwen2.5: dense, with a bias on q, k and v, and a window for some layers.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_qwen2(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config);
  attention.has_qkv_bias = true;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    attention.options.window = read_qwen_window(json, layer, layer >= json["max_window_layers"].integer());
    config.each_layer.push_back({attention, read_mlp(json, config)});
  }
}

}  // namespace

Family qwen2() {
  return {.architecture = "Qwen2ForCausalLM",
          .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
              "max_window_layers": 28})",
          .read = read_qwen2};
}

}  // namespace weft::nn::families
