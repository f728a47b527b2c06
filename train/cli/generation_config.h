// The generation_config.json of a trained model: that of the model that it starts from, with the tokens at
// which its data has taught it to stop. An absent value means that it has no such file.
#pragma once

#include <cstdint>
#include <span>

#include "weft/nn/io/json.h"
#include "weft/train/model_source.h"

namespace weft::train {

/// The model's own, or else the one beside `tokenizer`, which is --tokenizer or empty.
nn::Json read_generation_config(const ModelSource& model, const nn::Path& tokenizer);

/// It stays absent if the model's `config` has all of `tokens`.
nn::Json with_stop_tokens(const nn::Json& generation_config, const nn::Json& config,
                          std::span<const int32_t> tokens);

/// Call it after the tokenizer's files are written, which may hold another.
void write_generation_config(const nn::Json& generation_config, const nn::Path& folder);

}  // namespace weft::train
