#include "weft/nn/adapt/adapt.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/adapter.h"
#include "weft/nn/layers/routed_experts.h"

namespace weft::nn {
namespace {

/// A place where an adapter can go.
struct Site {
  std::string group;
  std::string part;
  Origin origin;
  Parameter weight;

  [[nodiscard]] std::string target() const { return lora_target(group, part); }
};

/// In a model without adaptation.
std::vector<Site> find_sites(Module& model) {
  std::vector<Site> sites;
  model.for_each_parameter([&](const std::string& name, const Parameter& weight) {
    const std::optional<std::string>& group = weight.spec().adapter_group;
    if (!group) return;
    const std::string owner = name.substr(0, name.rfind('.') + 1);
    int64_t first = 0;
    for (const auto& [part, rows] : weight.spec().parts) {
      sites.push_back(
          {*group, part, {owner + part + "_adapter", name, weight.value().shape(), first, rows}, weight});
      first += rows;
    }
  });
  return sites;
}

std::vector<Site> sites_of(const ModelConfig& config) {
  return find_sites(*config.construct({Device::interpreter()}));
}

Origin spelled_origin(const ModelConfig& config, const Site& site) {
  Origin origin = site.origin;
  Weight base{origin.weight, origin.whole};
  config.describe_parameter(base, site.weight);
  origin.spellings = std::move(base.spellings);
  return origin;
}

bool is_targeted(const Site& site, const Adaptation& adaptation) {
  return adaptation.lora && std::ranges::count(adaptation.targets, site.target()) > 0;
}

/// AutoAWQ's names for one of a projection's tensors, if the family has a tensor for each expert.
std::optional<Spelling> spell_awq(const Origin& origin, const std::string& suffix, const Shape& shape) {
  const int64_t parts = origin.whole[1] / origin.rows;
  for (const Spelling& each : origin.spellings) {
    if (each[0].shape != Shape{origin.rows, origin.whole[2]}) continue;
    Spelling pieces;
    for (int64_t i = origin.first_row / origin.rows; i < std::ssize(each); i += parts)
      pieces.push_back(
          {absl::StrCat(absl::StripSuffix(each[i].name, "weight"), suffix), {shape[1], shape[2]}});
    return pieces;
  }
  return std::nullopt;
}

}  // namespace

Shape Origin::shape() const {
  Shape part = whole;
  part[part.size() - 2] = rows;
  return part;
}

void adapt(LanguageModel& model, const Adaptation& adaptation) {
  if (adaptation.empty()) return;
  std::set<std::string> unused(adaptation.targets.begin(), adaptation.targets.end());
  for (const Site& site : find_sites(model)) unused.erase(site.target());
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
  const std::vector<Site> sites = sites_of(config);
  const auto matching = [&](const std::string& word) {
    std::set<std::string> targets;
    for (const Site& site : sites) {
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
      for (const Site& site : sites) all.insert(site.target());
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
  for (Site& site : adaptation.empty() ? std::vector<Site>() : sites_of(config)) {
    const bool is_packed = adaptation.experts && site.weight.spec().expert_split;
    if (!is_packed && !is_targeted(site, adaptation)) continue;
    site.origin = spelled_origin(config, site);
    if (is_targeted(site, adaptation)) found.adapters.push_back(site.origin);
    if (!is_packed) continue;
    Origin packed = site.origin;
    packed.module = std::string(absl::StripSuffix(packed.module, "_adapter"));
    if (RoutedExperts::packs_gate_and_up_together(adaptation.experts->scheme)) {
      if (packed.first_row > 0) continue;
      packed.module = packed.weight;
      packed.rows = packed.whole[1];
    }
    found.packed.push_back(packed);
  }
  return found;
}

std::vector<std::pair<std::string, Origin>> adapter_origins(const ModelConfig& config) {
  std::vector<std::pair<std::string, Origin>> found;
  for (const Site& site : sites_of(config)) found.emplace_back(site.target(), spelled_origin(config, site));
  return found;
}

void spell_awq_experts(const ModelConfig& config, std::vector<Weight>& weights) {
  if (!config.adaptation.experts || config.adaptation.experts->scheme != ops::Scheme::awq) return;
  std::map<std::string, Weight*> by_name;
  for (Weight& weight : weights) by_name[weight.name] = &weight;
  for (const Origin& origin : origins(config).packed) {
    for (const auto& [part, suffix] :
         {std::pair(".codes", "qweight"), {".scales", "scales"}, {".zeros", "qzeros"}}) {
      Weight& weight = *by_name.at(origin.module + part);
      if (const auto spelling = spell_awq(origin, suffix, weight.shape)) weight.spellings = {*spelling};
    }
  }
}

}  // namespace weft::nn
