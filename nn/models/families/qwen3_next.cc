// Qwen3-Next: Gated DeltaNet in three of four layers and gated attention in the rest, with Qwen2-MoE's
// experts.
#include "weft/nn/models/qwen3_next_fields.h"

namespace weft::nn::families {
namespace {

void read_qwen3_next(const Json& json, DecoderConfig& config) {
  MixtureShape mixture = read_qwen_shared_mixture(json, config);
  mixture.routing.renormalize = json["norm_topk_prob"].flag_or(true);
  read_qwen3_next_layers(json, config, DeltaOrder::by_key_head,
                         [&](int64_t layer) { return read_qwen_feed_forward(json, config, mixture, layer); });
}

}  // namespace

Family qwen3_next() {
  return {.architecture = "Qwen3NextForCausalLM",
          .defaults = R"({"num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
              "router_aux_loss_coef": 0.001})",
          .read = read_qwen3_next};
}

}  // namespace weft::nn::families
