#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/pretrained.h"

namespace weft::nn {

/// The parts of a published model that Weft does not run, such as a vision tower or the layers of multi-token
/// prediction. Saved beside the trained weights, they make the model whole again.
class CarriedTensors {
 public:
  CarriedTensors() = default;
  /// Those of the folder that `config` ignores. They stay mapped, so they outlast the folder.
  CarriedTensors(const ModelConfig& config, const Path& folder);

  [[nodiscard]] bool empty() const { return names_.empty(); }
  [[nodiscard]] const Path& folder() const { return folder_; }

  /// Each as it is stored, except that a quantized matrix becomes one of `dtype`: the saved config no longer
  /// says how to decode it.
  [[nodiscard]] std::vector<Weight> weights(DType dtype) const;
  /// On the CPU, or absent if the weight is not one of those.
  [[nodiscard]] Tensor value(const Weight& weight) const;
  /// Writes the settings of the processors of images, video and audio.
  void write_processors(const Path& folder) const;

 private:
  Path folder_;
  std::optional<SafetensorsFolder> files_;
  std::set<std::string> names_;
  /// Their text by their file's name.
  std::map<std::string, std::string> processors_;
};

/// As the one in pretrained.h, with the carried tensors too.
void save_pretrained(const ModelConfig& config, std::vector<Weight> weights, const WeightProvider& provide,
                     const Path& folder, const SaveOptions& options, const CarriedTensors& carried);

}  // namespace weft::nn
