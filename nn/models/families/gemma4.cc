// Gemma 4 as it is published, with towers for images and sound around its text model.
#include "weft/nn/models/family.h"

namespace weft::nn::families {

Family gemma4() {
  return with_towers(
      gemma4_text(), "Gemma4ForConditionalGeneration",
      {"model.vision_tower.", "model.embed_vision.", "model.audio_tower.", "model.embed_audio."});
}

}  // namespace weft::nn::families
