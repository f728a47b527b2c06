#include "weft/nn/models/config.h"

#include <set>

#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/packed_spellings.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/nn/models/language_model.h"

namespace weft::nn {
namespace {

/// Each tie once.
void for_each_weight(Module& model, const Visitor::Function& visit) {
  std::set<ParameterId> seen;
  model.for_each_parameter([&](const std::string& name, Parameter& held) {
    if (seen.insert(held.id()).second) visit(name, held);
  });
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
  std::vector<Weight> all;
  for_each_weight(*build({Device::interpreter(), dtype}), [&](const std::string& name,
                                                              const Parameter& held) {
    Weight& weight =
        all.emplace_back(Weight{name, held.value().shape(), held.value().dtype(), held.spec().initializer});
    // Only Weft reads what an adaptation adds, so that keeps Weft's names.
    const bool is_added =
        held.role() == Role::adapter || (adaptation.experts && !held.quantization().empty());
    if (!is_added) return describe_parameter(weight, held);
    weight.spellings = {{{name, weight.shape}}};
  });
  spell_packed_experts(*this, all);
  return all;
}

double ModelConfig::parameter_count() const {
  double count = 0;
  for_each_weight(*construct({Device::interpreter()}),
                  [&](const std::string& /*name*/, const Parameter& held) {
                    count += static_cast<double>(element_count(held.value().shape()));
                  });
  return count;
}

}  // namespace weft::nn
