// Changes to a config.json. That of a model with a vision tower has the text model's fields in `text_config`.
#pragma once

#include <string>
#include <string_view>

#include "weft/nn/models/config.h"

namespace weft::nn {

/// The field that keeps the longest context on which a model has been trained.
constexpr const char* kSeqField = "weft_seq";

constexpr const char* kTextConfig = "text_config";

/// A field of the text model, wherever the config has it.
Json text_field(const Json& json, std::string_view name);

/// Gives a field of the text model the value that the JSON text `value` spells, and so any copy that the
/// outer config has of it.
Json with_text_field(const Json& json, std::string_view name, std::string_view value);
/// For a field that transformers reads from the outer config too.
Json with_field_everywhere(const Json& json, std::string_view name, std::string_view value);

struct SavedAs {
  DType dtype = f32;
  /// Whether the folder has the tensors that the model skips.
  bool carries = false;
  /// See `published_quantization`.
  std::string quantization;
};

/// The config.json of a folder that holds the model.
Json saved_config(const ModelConfig& config, const SavedAs& saved);

}  // namespace weft::nn
