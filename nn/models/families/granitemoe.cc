// Granite MoE: constant factors on the embedding, the attention scores, the branches and the logits.
#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_granitemoe(const Json& json, DecoderConfig& config) {
  AttentionShape attention = read_biased_attention(json, config);
  attention.options.scale = read_factor(json["attention_multiplier"]);
  MixtureShape mixture = read_mixture(json, "num_local_experts", "intermediate_size", config);
  // Its softmax over the chosen logits is the softmax over all, renormalized.
  mixture.routing.renormalize = true;
  config.each_layer.assign(config.layers, {attention, mixture});
  config.embedding_scale = read_factor(json["embedding_multiplier"]);
  std::get<PreNormShape>(config.residual).branch_scale = read_factor(json["residual_multiplier"]);
  config.logit_scale = 1 / read_factor(json["logits_scaling"]);

  const CheckpointNames modules =
      CheckpointNames::modules().with({{"mixture.", "block_sparse_moe."}, {"router", "router.weight"}});
  config.names = {modules.with({{"router", "router.layer.weight"},
                                {"experts.gate_up", "input_linear.weight"},
                                {"experts.down", "output_linear.weight"}}),
                  modules};
}

}  // namespace

Family granitemoe() {
  return {.architecture = "GraniteMoeForCausalLM",
          .defaults = R"({"router_aux_loss_coef": 0.001})",
          .read = read_granitemoe};
}

}  // namespace weft::nn::families
