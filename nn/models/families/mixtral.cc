// Mixtral: routing weights that sum to 1.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_mixtral(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_attention(json, config, {.theta = 1e6});
  attention.options.window = read_size(json["sliding_window"], 0);
  MixtureShape mixture = read_mixture(json, "num_experts", "intermediate_size", config);
  mixture.routing.renormalize = true;
  config.each_layer.assign(config.layers, {attention, mixture});
  config.names.front() = CheckpointNames::modules().with({{"mixture.", "block_sparse_moe."},
                                                          {"experts.gate_up", "experts.#.{w1,w3}.weight"},
                                                          {"experts.down", "experts.#.w2.weight"}});
}

}  // namespace

Family mixtral() {
  return {.architecture = "MixtralForCausalLM",
          .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
              "router_aux_loss_coef": 0.001})",
          .read = read_mixtral};
}

}  // namespace weft::nn::families
