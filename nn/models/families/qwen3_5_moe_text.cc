// The text model of Qwen3.5-MoE: Qwen3-Next with a projection of its own for each input of Gated DeltaNet.
#include "weft/nn/models/qwen3_next_fields.h"

namespace weft::nn::families {
namespace {

void read_qwen3_5_moe_text(const Json& json, DecoderConfig& config) {
  // transformers does not read Qwen3-Next's fields here.
  require_default(json["norm_topk_prob"], "true");
  require_default(json["decoder_sparse_step"], "1");
  require_default(json["mlp_only_layers"], "[]");
  MixtureShape mixture = read_qwen_shared_mixture(json, config);
  mixture.routing.renormalize = true;
  read_qwen3_next_layers(json, config, DeltaOrder::by_kind, [&](int64_t /*layer*/) { return mixture; });
}

}  // namespace

Family qwen3_5_moe_text() {
  return {.architecture = "Qwen3_5MoeForCausalLM",
          .defaults = R"({"num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
              "router_aux_loss_coef": 0.001})",
          .read = read_qwen3_5_moe_text,
          .reads_either_prefix = true};
}

}  // namespace weft::nn::families
