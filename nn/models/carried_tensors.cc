#include "weft/nn/models/carried_tensors.h"

#include <absl/strings/strip.h>

#include "weft/nn/io/files.h"
#include "weft/nn/models/stored_tensor.h"

namespace weft::nn {

CarriedTensors::CarriedTensors(const ModelConfig& config, const Path& folder)
    : folder_(folder), files_(folder) {
  std::set<std::string> scales;
  for (const auto& [name, file] : files_->files()) {
    // What every family ignores follows from the config.
    if (!config.ignores(name) || config.ModelConfig::ignores(name)) continue;
    const std::string own =
        name.ends_with(".qweight") ? std::string(absl::StripSuffix(name, "qweight")) + "weight" : name;
    const StoredTensor stored(*files_, own, StoredTensor::Decodes::yes);
    names_.insert(own);
    scales.insert(stored.names().begin() + 1, stored.names().end());
  }
  for (const std::string& name : scales) names_.erase(name);
  if (names_.empty()) return;
  for (const char* name :
       {"preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"}) {
    if (std::error_code unreadable; exists(folder / name, unreadable))
      processors_[name] = read_text(folder / name);
  }
}

std::vector<Weight> CarriedTensors::weights(DType dtype) const {
  std::vector<Weight> all;
  for (const std::string& name : names_) {
    const StoredTensor stored(files_.value(), name, StoredTensor::Decodes::yes);
    all.push_back({.name = name,
                   .shape = stored.shape(),
                   .dtype = stored.is_decoded() ? dtype : files_.value().entry(name).dtype,
                   .spellings = {{{name, stored.shape()}}}});
  }
  return all;
}

Tensor CarriedTensors::value(const Weight& weight) const {
  if (!names_.contains(weight.name)) return {};
  Tensor value = Tensor::empty(weight.shape, weight.dtype, Device::cpu());
  StoredTensor(files_.value(), weight.name, StoredTensor::Decodes::yes)
      .read(0, value.reshape({value.elements()}));
  return value;
}

void CarriedTensors::write_processors(const Path& folder) const {
  for (const auto& [name, text] : processors_) write_text(folder / name, text);
}

}  // namespace weft::nn
