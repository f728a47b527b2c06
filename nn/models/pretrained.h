// A model as a Hugging Face folder: config.json, and safetensors in one file or in several with an index.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "weft/nn/io/safetensors.h"
#include "weft/nn/models/language_model.h"

namespace weft::nn {

/// Maps the folder's files, which may hold each of `weights` in any of its `spellings` and any float dtype,
/// or quantized: those are decoded as they are read. A tensor that is missing or has another shape is an
/// error that names it. So is one that is left over, unless `config` ignores it.
WeightSource checkpoint_weights(const ModelConfig& config, std::vector<Weight> weights, const Path& folder);

/// Gives the whole value of a weight, on any device. Floats may be of any dtype.
using WeightProvider = std::function<Tensor(const Weight& weight)>;

/// The values of a model that is not sharded, or whatever else `tensor_of` gives for its parameters.
WeightProvider parameters_of(Module& model,
                             const std::function<Tensor(const Parameter&)>& tensor_of = &Parameter::value);

/// What `provide` gives, named and cut as a checkpoint has it: as views, unless the checkpoint reorders the
/// elements. An absent tensor is left out.
std::vector<NamedTensor> checkpoint_tensors(const std::vector<Weight>& weights,
                                            const WeightProvider& provide);

struct SaveOptions {
  /// What config.json names as the dtype.
  DType dtype = f32;
  /// No file is larger, unless one parameter is.
  size_t shard_bytes = 5'000'000'000;
  /// False asks for the same weights in the same order and writes nothing, as all ranks but one do.
  bool writes = true;
};

/// Creates the folder if need be. Asks for each weight once, and drops it before asking for the next.
void save_pretrained(const ModelConfig& config, std::vector<Weight> weights, const WeightProvider& provide,
                     const Path& folder, const SaveOptions& options);

/// The same for a model that is not sharded.
void save_pretrained(LanguageModel& model, const Path& folder);

}  // namespace weft::nn
