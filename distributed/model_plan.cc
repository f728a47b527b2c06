// Each parameter declares how the tensor and the expert axis split it (nn/layers/parameter_spec.h), and each
// layer calls hooks where it must communicate (nn/layers/parallel_hooks.h). This file turns the first into a
// sharding plan, and fills the second with a mesh's collectives.
#include "weft/distributed/model_plan.h"

#include <absl/strings/str_cat.h>

#include <functional>
#include <string>
#include <vector>

#include "weft/distributed/parallel/expert_parallel.h"
#include "weft/distributed/parallel/vocabulary_parallel.h"
#include "weft/distributed/regions.h"
#include "weft/nn/layers/parallel_hooks.h"
#include "weft/nn/layers/parameter_spec.h"

namespace weft::distributed {
namespace {

using nn::Variable;

[[noreturn]] void refuse_to_divide(const MeshShape& mesh, Axis axis, const std::string& what) {
  throw ValueError(absl::StrCat(mesh.size(axis), axis == Axis::tensor ? " tensor" : " expert",
                                "-parallel ranks cannot divide ", what));
}

Cut cut_of(const nn::Split& split, const Tensor& whole, const MeshShape& mesh, Axis axis) {
  if (split.units.count % mesh.size(axis) != 0) refuse_to_divide(mesh, axis, split.units.description);
  std::vector<int64_t> sections;
  for (int64_t covered = 0; covered < whole.size(split.dimension); covered += sections.back())
    sections.push_back(split.sections[sections.size() % split.sections.size()]);
  return Cut::evenly(axis, mesh.size(axis), split.dimension, sections);
}

Distribution distribution_of(const nn::Parameter& whole, const MeshShape& mesh) {
  const nn::ParameterSpec& spec = whole.spec();
  Distribution distribution{.fully_sharded = !whole.is_buffer(),
                            .partial_gradient = mesh.tensors > 1 && spec.partial_gradient};
  if (mesh.experts > 1 && spec.expert_split)
    distribution.cuts.push_back(cut_of(*spec.expert_split, whole.value(), mesh, Axis::expert));
  if (mesh.tensors > 1 && spec.tensor_split)
    distribution.cuts.push_back(cut_of(*spec.tensor_split, whole.value(), mesh, Axis::tensor));
  return distribution;
}

/// Refuses a mesh before any parameter is changed.
void check_fits(nn::Backbone& model, const MeshShape& mesh) {
  if (mesh.experts > 1 && model.routers().empty())
    refuse_to_divide(mesh, Axis::expert, "a model that has no routed experts");
  if (mesh.tensors > 1 && !model.has_parallel_head())
    refuse_to_divide(mesh, Axis::tensor, "this kind of model; the other axes can");
  model.for_each_parameter(
      [&](const std::string& /*name*/, const nn::Parameter& whole) { distribution_of(whole, mesh); });
}

nn::ParallelHooks hooks_of(const ShardedModel& model, const Shape& head) {
  const Mesh& mesh = model.mesh();
  nn::ParallelHooks hooks;
  if (mesh.shape().experts > 1) {
    hooks.exchange = [group = mesh.group({Axis::expert}), weights = gatherer_of(model)](
                         const Variable& x, const nn::Routed& routed, int64_t experts,
                         const nn::LocalExperts& local) {
      return expert_parallel(x, routed, experts, local, group, weights);
    };
  }
  if (mesh.shape().tensors > 1) {
    const Communicator group = mesh.group({Axis::tensor});
    hooks.region = {.enter = [group](const Variable& x) { return copy_to(x, group); },
                    .leave = [group](const Variable& x) { return reduce_from(x, group); },
                    .gather = [group](const Variable& x) { return gather_from(x, 1, group); },
                    .scatter = [group](const Variable& x) { return scatter_to(x, 1, group); }};
    const VocabularyParallel tables{head.front(), group};
    hooks.vocabulary = {.embedding = std::bind_front(&VocabularyParallel::embedding, tables),
                        .cross_entropy = std::bind_front(&VocabularyParallel::cross_entropy, tables),
                        .token_log_probs = std::bind_front(&VocabularyParallel::token_log_probs, tables),
                        .logits = std::bind_front(&VocabularyParallel::logits, tables)};
  }
  return hooks;
}

ShardedBackbone shard_and_connect(nn::Backbone& model, const Mesh& mesh, const nn::WeightSource& source,
                                  const ShardedModel* share_frozen_with) {
  check_fits(model, mesh.shape());
  const auto plan = [&](const std::string& /*name*/, const nn::Parameter& whole) {
    return distribution_of(whole, mesh.shape());
  };
  ShardedBackbone sharded(model, mesh,
                          {.source = source, .plan = plan, .share_frozen_with = share_frozen_with});
  if (mesh.shape().experts == 1 && mesh.shape().tensors == 1) return sharded;

  const nn::ParallelHooks hooks =
      hooks_of(sharded, sharded.shard(model.head_weight().id()).piece.whole_shape());
  model.set_parallel_hooks(hooks);
  model.for_each_module(
      [&](const std::string& /*name*/, nn::Module& layer) { layer.set_parallel_hooks(hooks); });
  return sharded;
}

}  // namespace

ShardedBackbone shard_model(nn::Backbone& model, const Mesh& mesh, const nn::WeightSource& source) {
  return shard_and_connect(model, mesh, source, nullptr);
}

ShardedBackbone shard_reference(nn::Backbone& model, const ShardedModel& trained,
                                const nn::WeightSource& source) {
  return shard_and_connect(model, trained.mesh(), source, &trained);
}

}  // namespace weft::distributed
