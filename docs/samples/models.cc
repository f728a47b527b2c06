// The samples of models.md.
#include "weft/nn/models/pretrained.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"

using namespace weft;

void continue_greedily(const std::vector<int32_t>& prompt, std::vector<int32_t>& answer) {
  const train::ModelSource source = train::ModelSource::open("models/smollm2");
  const auto model = source.load({Device::cpu(), f32});
  train::generate(*model, prompt, {.sampling = {.temperature = 0}},
                  [&](int32_t id) { answer.push_back(id); });
}

void convert(const train::ModelSource& source, const nn::Path& folder) {
  const nn::WeightSource read = source.weights();
  const auto provide = [&](const nn::Weight& weight) {
    const Tensor value = Tensor::empty(weight.shape, weight.dtype, Device::cpu());
    read(weight.name, value, /*offset=*/0);
    return value;
  };
  nn::save_pretrained(*source.config, source.config->weights(bf16), provide, folder, {.dtype = bf16});
}
