// Llama 2 and 3, and the many dense models that share their layout.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_llama(const Json& json, DecoderConfig& config) {
  MlpShape mlp = read_mlp(json, config);
  mlp.has_bias = json["mlp_bias"].flag_or(false);
  config.each_layer.assign(config.layers, {read_biased_attention(json, config), mlp});
}

}  // namespace

Family llama() { return {.architecture = "LlamaForCausalLM", .read = read_llama}; }

}  // namespace weft::nn::families
