// A family of models is a mapping of its config fields and tensor names onto the one decoder.
#pragma once

#include <cstdint>
#include <string_view>

#include "weft/nn/models/config.h"

namespace weft::nn {

/// What a checkpoint calls each tensor.
struct TensorNames {
  const char* embedding;
  const char* final_norm;
  const char* head;
  /// The names below follow this, the layer's number and a dot.
  const char* layers;

  const char* attention_norm;
  const char* q;
  const char* k;
  const char* v;
  const char* q_norm;
  const char* k_norm;
  const char* attention_output;
  const char* experts_norm;
  const char* router;
  const char* fused_gate_up;
  const char* fused_down;
  /// The names below follow this, the expert's number and a dot.
  const char* experts;

  const char* gate;
  const char* up;
  const char* down;
};

struct Family {
  const char* model_type;
  const char* architecture;
  /// Fills in what `read_config` does not find under the names that all families share.
  void (*read_own_fields)(const Json& json, DecoderConfig& config);
  TensorNames names;
};

extern const Family kQwen3Moe;

/// A size, from 1 to `DecoderConfig::kMaxSize`.
int64_t read_size(const Json& field);

/// Whichever spelling of a field is present. Two that disagree are an error.
Json either(const Json& first, const Json& second);

/// Refuses a field that is present with any other value than the JSON text `supported` spells.
void require_default(const Json& field, std::string_view supported);

}  // namespace weft::nn
