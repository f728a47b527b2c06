// OLMoE: one norm over all heads of q, and one over those of k.
#include <absl/strings/str_cat.h>

#include "weft/nn/models/family.h"

namespace weft::nn::families {
namespace {

void read_olmoe(const Json& json, DecoderConfig& config) {
  require_default(json["clip_qkv"], "null");
  require_default(json["sliding_window"], "null");
  AttentionShape attention = read_biased_attention(json, config);
  attention.norm = QkNorm::all_heads;
  if (config.heads * config.head_size > kMaxNormWidth)
    json["num_attention_heads"].refuse(
        absl::StrCat("but one norm spans them all, and takes ", kMaxNormWidth, " channels at most"));
  MixtureShape mixture = read_mixture(json, "num_experts", "intermediate_size", config);
  mixture.routing.renormalize = json["norm_topk_prob"].flag_or(false);
  config.each_layer.assign(config.layers, {attention, mixture});
}

}  // namespace

Family olmoe() {
  return {.architecture = "OlmoeForCausalLM",
          .defaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "pad_token_id": 1,
              "router_aux_loss_coef": 0.01})",
          .read = read_olmoe};
}

}  // namespace weft::nn::families
