// The dense Qwen3.5 as it is published, with a vision tower beside its text model.
#include "weft/nn/models/qwen3_next_fields.h"

namespace weft::nn::families {

Family qwen3_5() { return with_towers(qwen3_5_text(), "Qwen3_5ForConditionalGeneration", {"model.visual."}); }

}  // namespace weft::nn::families
