#include "weft/nn/module.h"

#include <map>
#include <set>

namespace weft::nn {

void Visitor::operator()(const std::string& name, Module& module) const {
  if (on_module_) on_module_(prefix_ + name, module);
  // By reference, since a function may have state.
  Visitor inner(std::cref(on_parameter_), on_module_ ? std::cref(on_module_) : ModuleFunction());
  inner.prefix_ = prefix_ + name + ".";
  module.members(inner);
}

void Module::for_each_module(const Visitor::ModuleFunction& function) {
  members(Visitor([](const std::string& /*name*/, const Parameter& /*parameter*/) {}, std::cref(function)));
}

std::vector<Parameter> Module::trainable_parameters() {
  std::vector<Parameter> found;
  std::set<ParameterId> seen;
  for_each_parameter([&](const std::string& /*name*/, const Parameter& parameter) {
    if (parameter.trainable() && seen.insert(parameter.id()).second) found.push_back(parameter);
  });
  return found;
}

void Module::map_parameters(const std::function<Parameter(const std::string&, const Parameter&)>& convert) {
  std::map<std::pair<ParameterId, bool>, Parameter> converted;
  for_each_parameter([&](const std::string& name, Parameter& parameter) {
    const auto [entry, is_new] = converted.try_emplace({parameter.id(), parameter.trainable()});
    if (is_new) entry->second = convert(name, parameter);
    parameter = entry->second;
  });
}

}  // namespace weft::nn
