#pragma once

#include <memory>
#include <string>

#include "weft/nn/models/config.h"

namespace weft::nn {

/// Whether `folder` has an adapter_config.json.
bool has_peft_adapters(const Path& folder);

/// LoRA adapters that PEFT saved, as Weft's.
///
/// Weft gives each target one rank and one scale in all layers. So a smaller rank, or a layer without
/// adapters, is padded with zeros, which training leaves at zero, and another scale is folded into B.
class PeftAdapters {
 public:
  /// For the model of `config`. What Weft cannot apply, such as DoRA or a tensor that fits no projection, is
  /// a FileError that names it.
  PeftAdapters(const ModelConfig& config, const Path& folder);

  [[nodiscard]] const Adaptation& adaptation() const;
  /// The adapters' factors, and all other weights from `others`.
  [[nodiscard]] WeightSource over(WeightSource others) const;

 private:
  class Index;
  std::shared_ptr<const Index> index_;
};

}  // namespace weft::nn
