// The text model of the dense Qwen3.5: the token mixers of Qwen3.5-MoE, and an MLP in each layer.
#include "weft/nn/models/qwen3_next_fields.h"

namespace weft::nn::families {
namespace {

void read_qwen3_5_text(const Json& json, DecoderConfig& config) {
  read_qwen3_next_layers(json, config, DeltaOrder::by_kind,
                         [&](int64_t /*layer*/) { return read_mlp(json, config); });
}

}  // namespace

Family qwen3_5_text() {
  return {.architecture = "Qwen3_5ForCausalLM",
          .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768})",
          .read = read_qwen3_5_text,
          .reads_either_prefix = true};
}

}  // namespace weft::nn::families
