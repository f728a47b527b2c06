#include "weft/distributed/sharded_model.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

#include "weft/distributed/parallel/aliases.h"
#include "weft/distributed/parallel/anchors.h"
#include "weft/distributed/parallel/gatherer.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::distributed {
namespace {

/// The inverse of a cut: puts each rank's intervals in their places in a dimension of `size`.
Tensor uncut(const Tensor& slice, const Cut& cut, int64_t size, const Communicator& group,
             const std::string& name) {
  Shape shape = slice.shape();
  shape.insert(shape.begin(), group.size());
  const Tensor parts = Tensor::empty(shape, slice.dtype(), slice.device());
  group.all_gather(slice, parts, name);
  shape = slice.shape();
  shape[cut.dimension] = size;
  Tensor whole = Tensor::empty(shape, slice.dtype(), slice.device());
  for (int rank = 0; rank < group.size(); ++rank) {
    int64_t at = 0;
    for (const auto& [begin, end] : cut.intervals[rank]) {
      if (const int64_t real = std::min(end, size) - begin; real > 0) {
        ops::copy(parts.select(0, rank).slice(cut.dimension, at, at + real),
                  whole.slice(cut.dimension, begin, begin + real));
      }
      at += end - begin;
    }
  }
  return whole;
}

/// A piece of the parameter that is `like` but for its memory.
Tensor read(const Piece& piece, const std::string& name, const Tensor& like, const ShardingOptions& options) {
  // A cut through columns leaves a run for each row. The whole is then quicker to read.
  constexpr size_t kMostRuns = 16;
  std::vector<Piece::Run> runs;
  piece.for_each_run([&](const Piece::Run& run) { runs.push_back(run); });
  if (runs.size() > kMostRuns) {
    const Tensor whole = Tensor::empty_like(like);
    options.source(name, whole, 0);
    return piece.cut_from(whole);
  }
  const Tensor flat = Tensor::zeros({element_count(piece.shape())}, like.dtype(), like.device());
  for (const auto& [in_whole, in_piece, count] : runs)
    options.source(name, flat.slice(0, in_piece, in_piece + count), in_whole);
  return flat.reshape(piece.shape());
}

/// By name. `model` may be null.
std::map<std::string, Tensor> frozen_pieces(const ShardedModel* model) {
  std::map<std::string, Tensor> pieces;
  if (model == nullptr) return pieces;
  for (const auto& [name, parameter, piece] : model->shards()) {
    if (!parameter.trainable() && !parameter.is_buffer()) pieces.emplace(name, parameter.value());
  }
  return pieces;
}

bool keeps_entries_whole(const Piece& piece) {
  const Shape& whole = piece.whole_shape();
  if (whole.empty() || element_count(whole) == 0) return false;
  return std::ranges::all_of(piece.distribution().cuts, [](const Cut& cut) { return cut.dimension == 0; }) &&
         piece.flat().size() % (element_count(whole) / whole[0]) == 0;
}

}  // namespace

ShardedModel::ShardedModel(nn::Module& model, const Mesh& mesh, const ShardingOptions& options)
    : mesh_(mesh),
      shards_(std::make_shared<std::vector<Shard>>()),
      places_(std::make_shared<std::map<nn::ParameterId, size_t>>()),
      gatherer_(std::make_shared<Gatherer>(mesh.group({Axis::shard, Axis::expert}),
                                           /*shares_links=*/mesh.shape().shards == 1)) {
  require_equal_aliases(model);
  const std::map<std::string, Tensor> shared = frozen_pieces(options.share_frozen_with);
  model.map_parameters([&](const std::string& name, const nn::Parameter& whole) {
    const Tensor& held = whole.value();
    if (!held.has_memory() && !options.source)
      throw ValueError("ShardedModel: " + name + " has no memory, and there is no source to fill it from");
    const Piece piece(
        held.shape(),
        options.plan ? options.plan(name, whole) : Distribution{.fully_sharded = !whole.is_buffer()},
        mesh.shape(), mesh.rank());
    const Tensor own = shared.contains(name) ? shared.at(name)
                       : held.has_memory()   ? piece.cut_from(held)
                                             : read(piece, name, held, options);
    ops::Check("ShardedModel").shape(name, own, piece.shape());
    const bool is_unchanged = held.has_memory() && own.data() == held.data();
    nn::Parameter shard = is_unchanged ? whole : whole.with_value(own);
    places_->try_emplace(shard.id(), shards_->size());
    shards_->push_back({name, shard, piece});
    if (piece.shard_count() == 1) return shard;

    nn::Parameter slice = whole.with_value(Tensor::unbacked(piece.slice_shape(), own.dtype(), own.device()));
    gatherer_->add(name, slice, shard, mesh.group(piece.distribution().sharding_axes()));
    return slice;
  });
}

std::shared_ptr<Gatherer> gatherer_of(const ShardedModel& model) { return model.gatherer_; }

const std::vector<Shard>& ShardedModel::shards() const { return *shards_; }

const Shard& ShardedModel::shard(nn::ParameterId id) const {
  const auto found = places_->find(id);
  if (found == places_->end())
    throw ValueError(absl::StrCat("the sharded model has no parameter with id ", static_cast<uint64_t>(id)));
  return shards()[found->second];
}

std::vector<nn::Parameter> ShardedModel::trainable_parameters() const {
  std::vector<nn::Parameter> found;
  for (const Shard& shard : shards()) {
    if (shard.parameter.trainable()) found.push_back(shard.parameter);
  }
  return found;
}

std::unique_ptr<nn::UnitRunner> ShardedModel::gathering() const { return gatherer_->begin_pass(); }

void ShardedModel::keep_gathered(bool keeps) const { gatherer_->keep_gathered(keeps); }

void ShardedModel::finish_gradients() const {
  if (mesh_.world().size() == 1) return;
  std::vector<nn::Gradient> gradients;
  for (const Shard& shard : shards()) gradients.push_back(shard.parameter.gradient());
  anchor_gradients(mesh_.world(), gradients, "the step");
  std::map<std::vector<Axis>, Communicator> groups;
  for (const auto& [name, parameter, piece] : shards()) {
    if (!parameter.gradient().value().defined()) continue;
    std::vector<Axis> axes = piece.distribution().copy_axes();
    if (!piece.distribution().partial_gradient) std::erase(axes, Axis::tensor);
    const Tensor sum = parameter.gradient().destination().tensor;
    if (!groups.contains(axes)) groups.emplace(axes, mesh_.group(axes));
    groups.at(axes).all_reduce(sum, sum, name + "'s gradient");
  }
}

void ShardedModel::clear_gradients() const {
  gatherer_->clear_gradients();
  for (const Shard& shard : shards()) shard.parameter.gradient().clear();
}

ops::GradientClip ShardedModel::clip_by_global_norm(float max_norm, const Tensor& loss) const {
  Tensor any;
  std::vector<Tensor> counted;
  for (const Shard& shard : shards()) {
    const Tensor gradient = shard.parameter.gradient().value();
    if (!gradient.defined()) continue;
    any = gradient;
    if (shard.piece.is_first_copy()) counted.push_back(gradient);
  }
  if (!any.defined()) return {};
  const Tensor squares =
      counted.empty() ? Tensor::zeros({}, f32, any.device()) : ops::sum_of_squares(counted);
  mesh_.world().all_reduce(squares, squares, "the gradient norm");
  return ops::gradient_clip(squares, max_norm, loss);
}

Tensor ShardedModel::whole(const Shard& shard, const Tensor& local) const {
  const Piece& piece = shard.piece;
  ops::Check("whole").shape(shard.name, local, piece.shape());
  Tensor joined = ops::contiguous(local);
  if (piece.shard_count() > 1) {
    const Tensor flat =
        Tensor::empty({local.elements() * piece.shard_count()}, local.dtype(), local.device());
    mesh_.group(piece.distribution().sharding_axes()).all_gather(joined, flat, shard.name);
    joined = flat.slice(0, 0, element_count(piece.slice_shape())).reshape(piece.slice_shape());
  }
  for (const Cut& cut : piece.distribution().cuts) {
    if (cut.intervals.size() > 1)
      joined = uncut(joined, cut, piece.whole_shape()[cut.dimension], mesh_.group({cut.axis}), shard.name);
  }
  return joined;
}

optim::Wholes ShardedModel::wholes() const {
  if (mesh_.world().size() == 1) return {};
  return [model = *this](nn::ParameterId id) {
    const Shard* shard = &model.shard(id);
    return optim::Whole{.shape = shard->piece.whole_shape(),
                        .gather = [model, shard](const Tensor& part) { return model.whole(*shard, part); },
                        .cut = [model, shard](const Tensor& whole) { return shard->piece.cut_from(whole); },
                        .keeps_entries_whole = keeps_entries_whole(shard->piece)};
  };
}

}  // namespace weft::distributed
