#include "weft/train/source_weights.h"

#include <set>
#include <utility>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/peft_reader.h"
#include "weft/nn/models/pretrained.h"
#include "weft/train/run_notes.h"

namespace weft::train {
namespace {

nn::WeightSource weights_of(const distributed::Checkpoint& checkpoint) {
  return [checkpoint](const std::string& name, const Tensor& out, int64_t offset) {
    nn::copy_elements(checkpoint.whole(name, out.device()), offset, out);
  };
}

nn::WeightSource weights_over_frozen_base(const nn::ModelConfig& stored, const nn::Path& folder) {
  const distributed::Checkpoint base(folder / kFrozenBase);
  const std::vector<std::string> names = base.names();
  std::set<std::string> frozen(names.begin(), names.end());
  std::vector<nn::Weight> others = stored.weights();
  std::erase_if(others, [&](const nn::Weight& weight) { return frozen.contains(weight.name); });
  return [frozen = std::move(frozen), linked = weights_of(base),
          own = nn::checkpoint_weights(stored, std::move(others), folder)](
             const std::string& name, const Tensor& out, int64_t offset) {
    (frozen.contains(name) ? linked : own)(name, out, offset);
  };
}

/// Those of the model as it is stored, which `stored` describes.
nn::WeightSource stored_weights(const ModelSource& source, const nn::ModelConfig& stored, uint64_t seed) {
  if (source.checkpoint) return weights_of(*source.checkpoint);
  if (stored.adaptation.lora && distributed::is_checkpoint(source.folder / kFrozenBase))
    return weights_over_frozen_base(stored, source.folder);
  return nn::model_weights(stored, source.folder, seed);
}

nn::Json stored_config(const ModelSource& source) {
  if (source.checkpoint) return config_of(*source.checkpoint);
  return source.folder.empty() ? nn::with_adaptation(source.config->source, {})
                               : nn::Json::read(source.folder / "config.json");
}

}  // namespace

nn::WeightSource source_weights(const ModelSource& source, uint64_t seed,
                                const nn::QuantizationObserver& observe) {
  const nn::Json json = stored_config(source);
  const std::shared_ptr<const nn::ModelConfig> stored =
      nn::readapted(*source.config, nn::read_adaptation(json));
  nn::WeightSource weights = stored_weights(source, *stored, seed);
  weights = nn::adapted_weights(*source.config, stored->adaptation, weights, seed, observe);
  return source.adapters ? source.adapters->over(weights) : weights;
}

}  // namespace weft::train
