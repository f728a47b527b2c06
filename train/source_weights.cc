#include "weft/train/source_weights.h"

#include <map>
#include <set>
#include <utility>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/peft_reader.h"
#include "weft/nn/models/pretrained.h"
#include "weft/nn/models/saved_config.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/sum.h"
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

/// `stored` with more tokens: the embedding and the head get their mean row, so that the new tokens take
/// little probability from the others, and an adapter of the head gets zeros.
nn::WeightSource with_more_rows(nn::WeightSource weights, const nn::ModelConfig& stored,
                                const nn::ModelConfig& grown) {
  std::map<std::string, nn::Weight> shorter;
  for (const nn::Weight& weight : stored.weights()) shorter[weight.name] = weight;
  for (const nn::Weight& weight : grown.weights()) {
    if (shorter.at(weight.name).shape == weight.shape) shorter.erase(weight.name);
  }
  return [weights = std::move(weights), shorter, rows = grown.vocabulary](const std::string& name,
                                                                          const Tensor& out, int64_t offset) {
    if (!shorter.contains(name)) return weights(name, out, offset);
    const int64_t old_rows = shorter.at(name).shape[0];
    const Tensor whole =
        Tensor::zeros({rows, element_count(shorter.at(name).shape) / old_rows}, f32, out.device());
    const Tensor old = whole.slice(0, 0, old_rows);
    weights(name, old, 0);
    if (is_float(shorter.at(name).dtype)) {
      const Tensor sum = Tensor::empty({whole.size(1)}, f32, out.device());
      ops::sum_leading(old, {sum});
      const Tensor mean = ops::scale(sum, 1 / static_cast<float>(old_rows));
      for (int64_t row = old_rows; row < rows; ++row) ops::copy(mean, whole.select(0, row));
    }
    nn::copy_elements(whole, offset, out);
  };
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
  const std::shared_ptr<const nn::ModelConfig> wanted = nn::readapted(
      *source.config, source.checkpoint ? nn::read_adaptation(json)
                                        : nn::adaptation_to_read(json, source.config->adaptation));
  nn::WeightSource weights;
  if (const nn::Json size = nn::text_field(json, "vocab_size");
      size.present() && size.integer() < wanted->vocabulary && !source.added_tokens.empty()) {
    const auto stored =
        nn::read_config(nn::with_text_field(wanted->source, "vocab_size", size.dump()), wanted->purpose);
    weights = with_more_rows(stored_weights(source, *stored, seed), *stored, *wanted);
  } else {
    weights = stored_weights(source, *wanted, seed);
  }
  weights = nn::adapted_weights(*source.config, wanted->adaptation, weights, seed, observe);
  return source.adapters ? source.adapters->over(weights) : weights;
}

}  // namespace weft::train
