// A decoder as a Hugging Face folder: config.json and model.safetensors.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/nn/io/safetensors.h"
#include "weft/nn/models/decoder.h"

namespace weft::nn {

/// Whether a checkpoint has three tensors for each expert, or two for all of a layer's.
enum class ExpertLayout : uint8_t { separate, fused };

/// The model's tensors as its family names and cuts them. Each is a contiguous view of what `tensor_of`
/// gives for a parameter, such as its value or its gradient.
std::vector<NamedTensor> checkpoint_tensors(
    const Decoder& model, ExpertLayout layout,
    const std::function<Tensor(const Parameter&)>& tensor_of = &Parameter::value);

/// Fills every parameter from `folder`, in either layout and any float dtype. A tensor that is missing,
/// has another shape, or has no place in the model is an error that names it.
void load_weights(const Decoder& model, const Path& folder);

/// Writes into a folder that exists.
void save_pretrained(const Decoder& model, const Path& folder);

}  // namespace weft::nn
