#include "weft/nn/adapt/adapt.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptable_model.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/layers/feed_forward.h"
#include "weft/nn/layers/routed_experts.h"
#include "weft/nn/layers/self_attention.h"

namespace weft::nn {
namespace {

/// A place where an adapter can go.
struct Site {
  std::string group;
  std::string part;
  Origin origin;
  std::vector<Adapter>* holder;

  [[nodiscard]] std::string target() const { return group.empty() ? part : group + "." + part; }
};

using Parts = std::vector<std::pair<std::string, int64_t>>;

/// `parts` are the names and the rows of what lies side by side in one weight.
void add_sites(std::vector<Site>& sites, const std::string& group, const std::string& owner,
               const std::string& weight, const Shape& whole, const Parts& parts,
               std::vector<Adapter>& holder) {
  int64_t first = 0;
  for (const auto& [part, rows] : parts) {
    sites.push_back({group, part, {owner + part + "_adapter", owner + weight, whole, first, rows}, &holder});
    first += rows;
  }
}

/// In a model without adaptation.
std::vector<Site> find_sites(LanguageModel& model) {
  std::vector<Site> sites;
  const auto add_linear = [&](const std::string& group, const std::string& owner, Linear& linear,
                              const Parts& parts) {
    add_sites(sites, group, owner, "weight", linear.weight.value().shape(), parts, linear.adapters);
  };
  const auto is_known = [&](const Linear& linear) {
    return std::ranges::count(sites, &linear.adapters, &Site::holder) > 0;
  };
  model.for_each_module([&](const std::string& name, Module& module) {
    if (auto* attention = dynamic_cast<SelfAttention*>(&module)) {
      const AttentionOptions& options = attention->options;
      const int64_t shared = options.kv_heads * options.head_size;
      add_linear("attention", name + ".qkv.", attention->qkv,
                 {{"q", options.heads * options.head_size}, {"k", shared}, {"v", shared}});
      add_linear("attention", name + ".output.", attention->output,
                 {{"o", attention->output.weight.value().size(0)}});
    } else if (auto* dense = dynamic_cast<FeedForward*>(&module)) {
      const Shape& down = dense->down.weight.value().shape();
      add_linear("mlp", name + ".gate_up.", dense->gate_up, {{"gate", down[1]}, {"up", down[1]}});
      add_linear("mlp", name + ".down.", dense->down, {{"down", down[0]}});
    } else if (auto* experts = dynamic_cast<RoutedExperts*>(&module)) {
      const Shape& down = experts->down.value().shape();
      add_sites(sites, "experts", name + ".", "gate_up", experts->gate_up.value().shape(),
                {{"gate", down[2]}, {"up", down[2]}}, experts->gate_up_adapters);
      add_sites(sites, "experts", name + ".", "down", down, {{"down", down[1]}}, experts->down_adapters);
    } else if (auto* linear = dynamic_cast<Linear*>(&module); linear != nullptr && !is_known(*linear)) {
      // A projection of another kind of attention.
      const size_t dot = name.rfind('.');
      if (name.substr(0, dot).ends_with(".attention"))
        add_linear("attention", name + ".", *linear,
                   {{name.substr(dot + 1), linear->weight.value().size(0)}});
    }
  });
  if (auto* adaptable = dynamic_cast<AdaptableModel*>(&model)) {
    const Shape& head = adaptable->head.value().shape();
    add_sites(sites, "", "", "head", head, {{"head", head[0]}}, adaptable->head_adapters);
  }
  return sites;
}

std::vector<Site> sites_of(const ModelConfig& config) {
  std::vector<Site> sites = find_sites(*config.construct({Device::interpreter()}));
  for (Site& site : sites) site.holder = nullptr;
  return sites;
}

bool is_targeted(const Site& site, const Adaptation& adaptation) {
  return adaptation.lora && std::ranges::count(adaptation.targets, site.target()) > 0;
}

Initializer random_seed() {
  return [](const Tensor& out, int64_t /*offset*/, uint64_t seed) {
    out.upload(std::as_bytes(std::span(&seed, out.elements())));
  };
}

/// AutoAWQ's names for one of a projection's tensors, if the family has a tensor for each expert.
std::optional<Spelling> spell_awq(const ModelConfig& config, const Origin& origin, const std::string& suffix,
                                  const Shape& shape) {
  Weight base{origin.weight, origin.whole};
  config.describe(base);
  const int64_t parts = origin.whole[1] / origin.rows;
  for (const Spelling& each : base.spellings) {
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
  const std::vector<Site> sites = find_sites(model);
  if (adaptation.experts) {
    model.for_each_module([&](const std::string& /*name*/, Module& module) {
      if (auto* experts = dynamic_cast<RoutedExperts*>(&module)) experts->quantize(*adaptation.experts);
    });
  }
  if (!adaptation.lora) return;
  model.map_parameters([](const std::string& /*name*/, const Parameter& parameter) {
    return parameter.trainable() ? Parameter(parameter.value(), /*trainable=*/false) : parameter;
  });
  std::set<std::string> unused(adaptation.targets.begin(), adaptation.targets.end());
  for (const Site& site : sites) {
    if (!is_targeted(site, adaptation)) continue;
    const Origin& origin = site.origin;
    site.holder->emplace_back(site.part, origin.shape(),
                              Adapter::Start{origin.first_row, origin.whole[origin.whole.size() - 2]},
                              *adaptation.lora, Placement{model.device(), model.dtype()});
    unused.erase(site.target());
  }
  if (!unused.empty())
    throw ValueError("the model has nothing for the LoRA target '" + *unused.begin() + "'");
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
  return read_config(with_adaptation(config.source, adaptation));
}

Origins origins(const ModelConfig& config) {
  const Adaptation& adaptation = config.adaptation;
  Origins found;
  for (const Site& site : adaptation.empty() ? std::vector<Site>() : sites_of(config)) {
    if (is_targeted(site, adaptation)) found.adapters.push_back(site.origin);
    if (!adaptation.experts || site.group != "experts") continue;
    Origin packed = site.origin;
    packed.module = std::string(absl::StripSuffix(packed.module, "_adapter"));
    if (RoutedExperts::packs_gate_and_up_together(adaptation.experts->scheme)) {
      if (site.part == "up") continue;
      packed.module = packed.weight;
      packed.rows = packed.whole[1];
    }
    found.packed.push_back(packed);
  }
  return found;
}

std::vector<std::pair<std::string, Origin>> adapter_origins(const ModelConfig& config) {
  std::vector<std::pair<std::string, Origin>> found;
  for (const Site& site : sites_of(config)) found.emplace_back(site.target(), site.origin);
  return found;
}

void describe_adapted(const ModelConfig& config, std::vector<Weight>& weights) {
  std::map<std::string, Weight*> by_name;
  for (Weight& weight : weights) by_name[weight.name] = &weight;
  // Only Weft reads these, so they keep its names.
  const auto describe = [&](const std::string& name, const Initializer& initializer) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) return;
    found->second->initializer = initializer;
    found->second->spellings = {{{name, found->second->shape}}};
  };
  const Origins added = origins(config);
  for (const Origin& origin : added.adapters) {
    describe(origin.module + ".a",
             uniformly_distributed(1 / std::sqrt(static_cast<double>(origin.whole.back()))));
    describe(origin.module + ".b", all_equal_to(0));
    describe(origin.module + ".noise", random_seed());
  }
  for (const Origin& origin : added.packed) {
    for (const auto& [part, suffix] :
         {std::pair(".codes", "qweight"), {".scales", "scales"}, {".zeros", "qzeros"}}) {
      const std::string name = origin.module + part;
      describe(name, [name](const Tensor& /*out*/, int64_t /*offset*/, uint64_t /*seed*/) {
        throw ValueError(name + " is made from float weights: use model_weights");
      });
      if (!by_name.contains(origin.module + ".zeros")) continue;
      Weight& weight = *by_name.at(name);
      if (const auto spelling = spell_awq(config, origin, suffix, weight.shape))
        weight.spellings = {*spelling};
    }
  }
}

}  // namespace weft::nn
