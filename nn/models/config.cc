#include "weft/nn/models/config.h"

#include <absl/strings/str_join.h>

#include <set>

#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/models/decoder_config.h"
#include "weft/nn/models/hybrid_config.h"
#include "weft/nn/models/language_model.h"

namespace weft::nn {
namespace {

struct Architecture {
  std::vector<std::string> model_types;
  std::shared_ptr<const ModelConfig> (*read)(const Json& json);
};

std::vector<Architecture> architectures() {
  return {
      {decoder_model_types(), read_decoder_config},
      {hybrid_model_types(), read_hybrid_config},
  };
}

/// With no initializers and no spellings.
std::vector<Weight> declared_weights(Module& model) {
  std::vector<Weight> weights;
  std::set<ParameterId> seen;
  model.for_each_parameter([&](const std::string& name, const Parameter& held) {
    if (seen.insert(held.id()).second) weights.push_back({name, held.value().shape(), held.value().dtype()});
  });
  return weights;
}

}  // namespace

std::unique_ptr<LanguageModel> ModelConfig::build(const Placement& placement) const {
  std::unique_ptr<LanguageModel> model = construct(placement);
  adapt(*model, adaptation);
  return model;
}

bool ModelConfig::ignores(const std::string& tensor) const {
  // Older versions of transformers saved the frequencies, which follow from the config.
  return tensor.ends_with("rotary_emb.inv_freq");
}

std::vector<Weight> ModelConfig::weights(DType dtype) const {
  std::vector<Weight> all = declared_weights(*build({Device::interpreter(), dtype}));
  describe_adapted(*this, all);
  for (Weight& weight : all) {
    if (weight.spellings.empty()) describe(weight);
  }
  return all;
}

double ModelConfig::parameter_count() const {
  double count = 0;
  for (const Weight& weight : declared_weights(*construct({Device::interpreter()})))
    count += static_cast<double>(element_count(weight.shape));
  return count;
}

std::shared_ptr<const ModelConfig> read_config(const Json& stored) {
  const Json json = as_family(stored);
  const Json model_type = json["model_type"];
  std::vector<std::string> known;
  for (const Architecture& architecture : architectures()) {
    for (const std::string& name : architecture.model_types) {
      if (model_type.present() && model_type.string() == name) return architecture.read(json);
      known.push_back(name);
    }
  }
  model_type.refuse("needs to be a family that Weft knows: " + absl::StrJoin(known, ", "));
}

}  // namespace weft::nn
