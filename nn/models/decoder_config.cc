#include "weft/nn/models/decoder_config.h"

#include <algorithm>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/models/decoder.h"

namespace weft::nn {

std::unique_ptr<LanguageModel> DecoderConfig::construct(const Placement& placement) const {
  return std::make_unique<Decoder>(*this, placement);
}

void DecoderConfig::describe(Weight& weight) const {
  std::map<std::string, Parameter>& parameters = declared_->parameters;
  std::call_once(declared_->found, [&] {
    construct({Device::interpreter()})
        ->for_each_parameter(
            [&](const std::string& name, const Parameter& held) { parameters[name] = held; });
  });
  if (!parameters.contains(weight.name)) throw ValueError("the model has no weight named " + weight.name);
  describe_parameter(weight, parameters.at(weight.name));
}

void DecoderConfig::describe_parameter(Weight& weight, const Parameter& declared) const {
  weight.initializer = declared.spec().initializer;
  weight.spellings.clear();
  const auto add_spellings = [&](const std::string& name) {
    for (const CheckpointNames& convention : names) {
      Spelling spelling = convention.spell(name, weight.shape, declared.spec().parts);
      const auto is_same = [&](const Spelling& other) { return other[0].name == spelling[0].name; };
      // The last convention's stays the last, even if it has come before.
      if (std::ranges::none_of(weight.spellings, is_same) ||
          (&convention == &names.back() && !is_same(weight.spellings.back())))
        weight.spellings.push_back(std::move(spelling));
    }
  };
  add_spellings(weight.name);
  if (tied_head && declared.role() == Role::embedding) add_spellings("head");
}

bool DecoderConfig::ignores(const std::string& tensor) const {
  const auto is_prefix = [&](const std::string& prefix) { return tensor.starts_with(prefix); };
  return std::ranges::any_of(ignored_prefixes, is_prefix) || ModelConfig::ignores(tensor);
}

}  // namespace weft::nn
