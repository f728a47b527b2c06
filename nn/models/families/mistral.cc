// Mistral: Llama with a sliding window.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_mistral(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config);
  attention.options.window = read_size(json["sliding_window"], 0);
  config.each_layer.assign(config.layers, {attention, read_mlp(json, config)});
}

}  // namespace

Family mistral() {
  return {
      .architecture = "MistralForCausalLM",
      .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})",
      .read = read_mistral};
}

}  // namespace weft::nn::families
