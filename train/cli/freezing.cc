#include "weft/train/cli/freezing.h"

#include <absl/strings/str_cat.h>
#include <fnmatch.h>

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/ops/elementwise/fill.h"

namespace weft::train {
namespace {

using nn::Role;
using ParameterIds = std::set<nn::ParameterId>;

/// A parameter, with all that a pattern may name it by.
struct Freezable {
  nn::Parameter parameter;
  nn::Weight weight;
  std::set<std::string> roles;
};

const std::map<Role, std::set<std::string>> kRoleNames{{Role::router, {"router", "routers"}},
                                                       {Role::embedding, {"embedding", "embeddings"}},
                                                       {Role::norm, {"norm", "norms"}},
                                                       {Role::bias, {"bias", "biases"}},
                                                       {Role::adapter, {"adapters"}}};

/// Quantized weights, buffers and tables of integers are never trained, so they are not among these.
std::vector<Freezable> freezables_of(nn::LanguageModel& model) {
  std::map<std::string, nn::Parameter> parameters;
  model.for_each_parameter(
      [&](const std::string& name, const nn::Parameter& one) { parameters[name] = one; });
  std::vector<Freezable> all;
  for (const nn::Weight& weight : model.config().weights()) {
    const nn::Parameter& parameter = parameters.at(weight.name);
    if (parameter.is_buffer() || !parameter.quantization().empty() || !is_float(weight.dtype)) continue;
    std::set<std::string>& roles = all.emplace_back(Freezable{parameter, weight}).roles;
    if (kRoleNames.contains(parameter.role())) roles = kRoleNames.at(parameter.role());
    if (parameter.id() == model.head_weight().id()) roles.insert("head");
    if (parameter.spec().expert_split && parameter.role() != Role::adapter) roles.insert("experts");
  }
  return all;
}

bool is_named_by(const Freezable& freezable, const std::vector<std::string>& patterns,
                 const std::string& flag, std::set<std::string>& unused) {
  const auto note_matches = [&](const std::function<bool(const std::string&)>& matches) {
    bool any = false;
    for (const std::string& pattern : patterns) {
      if (!matches(pattern)) continue;
      unused.erase(pattern);
      any = true;
    }
    return any;
  };
  const auto has_name = [&](const std::string& name) {
    return note_matches([&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
  };
  bool is_named = note_matches([&](const std::string& word) { return freezable.roles.contains(word); });
  is_named |= has_name(freezable.weight.name);
  std::string half_named;
  for (const nn::Spelling& spelling : freezable.weight.spellings) {
    std::map<bool, std::string> example;
    for (const nn::Piece& piece : spelling) example.try_emplace(has_name(piece.name), piece.name);
    is_named |= !example.contains(false);
    if (example.size() == 2) half_named = absl::StrCat(example[true], " and not ", example[false]);
  }
  if (is_named || half_named.empty()) return is_named;
  throw ValueError(absl::StrCat(flag, " names ", half_named,
                                ", but Weft trains those as one weight: name all of its parts"));
}

ParameterIds named_by(const std::vector<Freezable>& all, const std::vector<std::string>& patterns,
                      const std::string& flag) {
  std::set<std::string> unused(patterns.begin(), patterns.end());
  ParameterIds ids;
  for (const Freezable& freezable : all) {
    if (is_named_by(freezable, patterns, flag, unused)) ids.insert(freezable.parameter.id());
  }
  if (unused.empty()) return ids;
  throw ValueError(
      absl::StrCat(flag, " '", *unused.begin(),
                   "' matches no weight that can be trained: give router, embedding, head, norms, biases, "
                   "experts, adapters, or a glob of names such as ",
                   all[all.size() / 2].weight.spellings.front().front().name));
}

}  // namespace

ParameterIds choose_trained_weights(nn::LanguageModel& model, const AdaptationArguments& flags) {
  if (flags.freeze.empty() && flags.unfreeze.empty() && flags.added_tokens.empty()) return {};
  const std::vector<Freezable> all = freezables_of(model);
  const ParameterIds frozen = named_by(all, flags.freeze, "--freeze");
  const ParameterIds thawed = named_by(all, flags.unfreeze, "--unfreeze");
  if (!thawed.empty() && frozen.empty() && !model.config().adaptation.lora)
    throw ValueError("--unfreeze has nothing to undo: to train only what it names, add --freeze '*'");

  ParameterIds tables;
  model.map_parameters([&](const std::string& /*name*/, const nn::Parameter& parameter) {
    const nn::ParameterId id = parameter.id();
    const bool is_trained = thawed.contains(id) || (parameter.trainable() && !frozen.contains(id));
    const bool has_token_rows = parameter.role() == Role::embedding || parameter.role() == Role::head;
    if (is_trained || !has_token_rows || flags.added_tokens.empty())
      return parameter.with_trainable(is_trained);
    tables.insert(id);
    // To the optimizer the rows are offsets, since decay would change all the others too.
    return parameter.with_trainable(true).with_role(Role::bias);
  });
  if (model.trainable_parameters().empty()) throw ValueError("--freeze leaves nothing to train");
  return tables;
}

void keep_gradient_rows(const distributed::ShardedModel& model, const ParameterIds& tables,
                        const std::set<int64_t>& rows) {
  for (const nn::ParameterId id : tables) {
    const distributed::Shard& shard = model.shard(id);
    const Tensor gradient = shard.parameter.gradient().value();
    if (!gradient.defined()) continue;
    const Tensor flat = gradient.reshape({gradient.elements()});
    const int64_t width = shard.piece.whole_shape().back();
    int64_t done = 0;
    const auto zero_up_to = [&](int64_t end) {
      if (done < end) ops::fill(flat.slice(0, done, end), 0);
    };
    shard.piece.for_each_run([&](const distributed::Piece::Run& run) {
      for (const int64_t row : rows) {
        const int64_t begin = std::max<int64_t>(row * width - run.in_whole, 0);
        const int64_t end = std::min((row + 1) * width - run.in_whole, run.count);
        if (begin >= end) continue;
        zero_up_to(run.in_piece + begin);
        done = run.in_piece + end;
      }
    });
    zero_up_to(flat.elements());
  }
}

}  // namespace weft::train
