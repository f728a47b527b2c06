#include "weft/nn/adapt/adapt.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <set>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/adapter.h"
#include "weft/nn/adapt/packed_parameters.h"
#include "weft/nn/layers/parameter_spec.h"

namespace weft::nn {
namespace {

/// Of every adapter that `model` could have. It has no adaptation yet.
std::vector<Origin> find_origins(const ModelConfig& config, Module& model) {
  std::vector<Origin> found;
  model.for_each_parameter([&](const std::string& name, const Parameter& held) {
    const std::optional<std::string>& group = held.spec().adapter_group;
    if (!group) return;
    Weight weight{name, held.value().shape()};
    config.describe_parameter(weight, held);
    const std::string owner = name.substr(0, name.rfind('.') + 1);
    int64_t first = 0;
    for (const auto& [part, rows] : held.spec().parts) {
      found.push_back(
          {owner + part + "_adapter", name, weight.shape, first, rows, weight.spellings, *group, part});
      first += rows;
    }
  });
  return found;
}

}  // namespace

Shape Origin::shape() const {
  Shape own = whole;
  own[own.size() - 2] = rows;
  return own;
}

std::string Origin::target() const { return lora_target(group, part); }

void adapt(LanguageModel& model, const Adaptation& adaptation) {
  if (adaptation.empty()) return;
  std::set<std::string> unused(adaptation.targets.begin(), adaptation.targets.end());
  for (const Origin& origin : find_origins(model.config(), model)) unused.erase(origin.target());
  if (adaptation.lora && !unused.empty())
    throw ValueError("the model has nothing for the LoRA target '" + *unused.begin() + "'");

  model.apply_adaptation(adaptation);
  model.for_each_module(
      [&](const std::string& /*name*/, Module& module) { module.apply_adaptation(adaptation); });
  if (!adaptation.lora) return;
  model.map_parameters([](const std::string& /*name*/, const Parameter& parameter) {
    return parameter.role() == Role::adapter ? parameter : parameter.with_trainable(false);
  });
}

std::vector<std::string> lora_targets(const ModelConfig& config, const std::vector<std::string>& words) {
  const std::vector<Origin> sites = adapter_origins(config);
  const auto matching = [&](const std::string& word) {
    std::set<std::string> targets;
    for (const Origin& site : sites) {
      for (const std::string& name : {site.group, site.target(), site.part, site.part + "_proj"}) {
        if (name == word && !name.empty()) targets.insert(site.target());
      }
    }
    return targets;
  };
  std::set<std::string> targets;
  if (words.empty()) {
    targets = matching("attention");
    targets.merge(matching(config.routers > 0 ? "experts" : "mlp"));
  }
  for (const std::string& word : words) {
    if (matching(word).empty()) {
      std::set<std::string> all;
      for (const Origin& site : sites) all.insert(site.target());
      throw ValueError(absl::StrCat("the model has nothing for the LoRA target '", word, "': it has ",
                                    absl::StrJoin(all, ", ")));
    }
    targets.merge(matching(word));
  }
  return {targets.begin(), targets.end()};
}

std::shared_ptr<const ModelConfig> readapted(const ModelConfig& config, const Adaptation& adaptation) {
  return read_config(with_adaptation(config.source, adaptation), config.purpose);
}

Origins origins(const ModelConfig& config) {
  const Adaptation& adaptation = config.adaptation;
  Origins found;
  if (adaptation.empty()) return found;
  for (Origin& origin : adapter_origins(config)) {
    if (adaptation.lora && std::ranges::count(adaptation.targets, origin.target()) > 0)
      found.adapters.push_back(origin);
    if (!adaptation.experts || origin.whole.size() != 3) continue;
    origin.module = std::string(absl::StripSuffix(origin.module, "_adapter"));
    if (PackedParameters::joins_gate_and_up(*adaptation.experts, config.expert_width)) {
      if (origin.first_row > 0) continue;
      origin.module = origin.weight;
      origin.rows = origin.whole[1];
    }
    found.packed.push_back(origin);
  }
  return found;
}

std::vector<Origin> adapter_origins(const ModelConfig& config) {
  return find_origins(config, *config.construct({Device::interpreter()}));
}

}  // namespace weft::nn
