// gpt-oss: attention sinks, a window on every other layer, and biased experts with a clamped activation.
#include "weft/nn/models/family.h"
#include "weft/nn/models/rope_config.h"
#include "weft/ops/moe/activations.h"

namespace weft::nn::families {
namespace {

Json with_usual_yarn(const Json& json) {
  if (rope_section(json).present()) return json;
  return json.with(
      "rope_parameters",
      R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})");
}

void read_gpt_oss(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_biased_attention(with_usual_yarn(json), config, {.theta = 150000});
  attention.has_sinks = true;
  MixtureShape mixture = read_mixture(json, "num_experts", "intermediate_size", config);
  // Its softmax over the chosen logits is the softmax over all, renormalized.
  mixture.routing.renormalize = true;
  mixture.has_biases = true;
  mixture.activation =
      ops::ShiftedSwiglu{read_factor(json["swiglu_limit"], 7), read_factor(json["swiglu_alpha"], 1.702)};
  const std::vector<std::string> types =
      read_layer_list(json["layer_types"], config, {"sliding_attention", "full_attention"});
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool slides = types.empty() ? layer % 2 == 0 : types[layer] == "sliding_attention";
    attention.options.window = slides ? read_size(json["sliding_window"]) : 0;
    config.each_layer.push_back({attention, mixture});
  }
  config.names = {
      CheckpointNames::modules().with({{"router", "router.weight"},
                                       {"router_bias", "router.bias"},
                                       {"experts.gate_up", "experts.gate_up_proj|interleave|transpose"},
                                       {"experts.gate_up_bias", "experts.gate_up_proj_bias|interleave"},
                                       {"experts.down", "experts.down_proj|transpose"},
                                       {"down_bias", "experts.down_proj_bias"}})};
}

}  // namespace

Family gpt_oss() {
  return {.architecture = "GptOssForCausalLM",
          .defaults = R"({"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
              "rms_norm_eps": 1e-5, "sliding_window": 128, "attention_bias": true, "router_aux_loss_coef": 0.001})",
          .read = read_gpt_oss};
}

}  // namespace weft::nn::families
