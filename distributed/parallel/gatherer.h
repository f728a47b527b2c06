#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/distributed/communicator.h"
#include "weft/nn/backbone.h"

namespace weft::distributed {

/// Lends memory to a model's fully sharded parameters, one unit at a time. While a unit computes, the next
/// one's weights and the last one's gradients are under way.
class Gatherer : public std::enable_shared_from_this<Gatherer> {
 public:
  /// `everyone` includes each parameter's group.
  explicit Gatherer(Communicator everyone) : everyone_(std::move(everyone)) {}

  /// The model computes with the unbacked `slice`. The ranks of `group` each hold a `shard` of it.
  void add(const std::string& name, const nn::Parameter& slice, const nn::Parameter& shard,
           const Communicator& group);

  /// See `ShardedModel::gathering`.
  std::unique_ptr<nn::UnitRunner> begin_pass();
  /// See `ShardedModel::keep_gathered`.
  void keep_gathered(bool keeps);
  /// Drops what a pass without a whole backward has left on its way to the shards.
  void clear_gradients();

 private:
  class Runner;
  struct Member {
    std::string name;
    nn::Parameter slice;
    nn::Parameter shard;
    Communicator group;
  };
  using Members = std::vector<const Member*>;
  /// A collective for each of some members, and where its result arrives.
  struct Transfers {
    Members members;
    std::vector<Tensor> results;
    std::vector<Pending> pending;

    void wait();
  };

  [[nodiscard]] Members members_of(const nn::Unit& unit) const;
  void prefetch(const Members& members);
  void hold(const Members& members);
  void release();
  void start_reducing(const Members& members);
  void finish_reducing();

  Communicator everyone_;
  std::map<nn::ParameterId, Member> members_;
  /// The units of the last pass, which the next is expected to repeat.
  std::vector<Members> order_;
  Members held_;
  Transfers gathering_;
  Transfers reducing_;
  bool keeps_ = false;
  std::map<const Member*, Tensor> kept_;
};

}  // namespace weft::distributed
