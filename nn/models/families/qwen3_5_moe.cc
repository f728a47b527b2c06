// Qwen3.5-MoE as it is published, with a vision tower beside its text model.
#include "weft/nn/models/qwen3_next_fields.h"

namespace weft::nn::families {

Family qwen3_5_moe() {
  return with_towers(qwen3_5_moe_text(), "Qwen3_5MoeForConditionalGeneration", {"model.visual."});
}

}  // namespace weft::nn::families
