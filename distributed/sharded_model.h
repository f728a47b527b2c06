// A model's parameters, sharded over a mesh as FSDP (ZeRO-3) shards them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/distributed/piece.h"
#include "weft/nn/backbone.h"
#include "weft/optim/optimizer.h"

namespace weft::distributed {

/// One rank's part of a parameter. Tied parameters have one shard.
struct Shard {
  /// The parameter's name, or the first of a tied one's names.
  std::string name;
  /// A leaf with the original's id and flag, of shape `piece.shape()`. This is what an optimizer updates.
  nn::Parameter parameter;
  Piece piece;
};

class Gatherer;
class ShardedModel;

struct ShardingOptions {
  /// Fills a contiguous `out` with the row-major elements of a whole parameter from `offset` on, as an
  /// `nn::WeightSource` does. Parameters that have no memory need it, and then never exist together.
  std::function<void(const std::string& name, const Tensor& out, int64_t offset)> source;
  /// By default nothing is cut, and all but buffers is fully sharded.
  std::function<Distribution(const std::string& name, const nn::Parameter& whole)> plan;
  /// Another model of the same parameters, plan and mesh. Those that never change there, being neither
  /// trainable nor buffers, share their memory with this one's and are not read from `source`.
  const ShardedModel* share_frozen_with = nullptr;
};

/// Takes over a model's parameters. The model is left with parameters of each slice's shape. Those that are
/// fully sharded have memory only while a unit that names them runs, forward or backward. On a mesh of one
/// rank nothing is copied and nothing is added to a step.
///
/// A copy is a handle to the same shards. Whatever communicates is called by every rank.
class ShardedModel {
 public:
  /// The model must outlive this, and stay where it is. Aliases of one id that differ in shape, device, dtype
  /// or the trainable flag are an error.
  ShardedModel(nn::Module& model, const Mesh& mesh, const ShardingOptions& options = {});

  [[nodiscard]] const Mesh& mesh() const { return mesh_; }
  /// The shards in the model's order, frozen ones included.
  [[nodiscard]] const std::vector<Shard>& shards() const;
  /// The shard of the parameter with this id.
  [[nodiscard]] const Shard& shard(nn::ParameterId id) const;
  [[nodiscard]] std::vector<nn::Parameter> trainable_parameters() const;

  /// A runner for one forward pass, which all-gathers each unit while it runs. Under a tape it records steps
  /// that all-gather the unit again, and reduce-scatter its gradients into the shards'.
  [[nodiscard]] std::unique_ptr<nn::UnitRunner> gathering() const;

  /// While this is on, each weight is gathered only once, and stays in memory for backward and for later
  /// passes. Turn it off before the shards change.
  void keep_gathered(bool keeps) const;

  /// Call it once between a step's last backward and its update. It all-reduces the gradients over the ranks
  /// that hold copies, such as replicas.
  void finish_gradients() const;
  /// Makes every gradient absent, those of a pass that was given up included.
  void clear_gradients() const;
  /// As `optim::clip_by_global_norm`, over all ranks, with each element counted once.
  [[nodiscard]] ops::GradientClip clip_by_global_norm(float max_norm, const Tensor& loss = {}) const;

  /// All-gathers the full tensor on every rank, from each rank's `local`: the shard's value, its gradient, or
  /// anything else of its shape. `shard.piece.cut_from` is the inverse.
  [[nodiscard]] Tensor whole(const Shard& shard, const Tensor& local) const;
  /// Tells an `optim::Optimizer` about the full parameters, since its rule may need their shapes or all their
  /// elements.
  [[nodiscard]] optim::Wholes wholes() const;

 private:
  friend std::shared_ptr<Gatherer> gatherer_of(const ShardedModel& model);

  Mesh mesh_;
  std::shared_ptr<std::vector<Shard>> shards_;
  /// The first of `shards_` that has each id.
  std::shared_ptr<std::map<nn::ParameterId, size_t>> places_;
  std::shared_ptr<Gatherer> gatherer_;
};

/// A sharded language model: what the losses and the trainer take.
class ShardedBackbone : public ShardedModel {
 public:
  ShardedBackbone(nn::Backbone& backbone, const Mesh& mesh, const ShardingOptions& options = {})
      : ShardedModel(backbone, mesh, options), backbone_(&backbone) {}
  /// A model that this process holds whole stays as it is.
  ShardedBackbone(nn::Backbone& backbone) : ShardedBackbone(backbone, Mesh()) {}  // NOLINT(*-explicit-*)

  [[nodiscard]] nn::Backbone& backbone() const { return *backbone_; }
  [[nodiscard]] Device device() const { return backbone_->head_weight().value().device(); }

 private:
  nn::Backbone* backbone_;
};

}  // namespace weft::distributed
