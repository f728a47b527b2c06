#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/distributed/communicator.h"
#include "weft/nn/backbone.h"

namespace weft::distributed {

/// The contiguous `tensor` if it has that many elements, and otherwise a flat copy that ends in zeros.
Tensor padded(const Tensor& tensor, int64_t elements);

/// Lends memory to a model's fully sharded parameters, one unit at a time. While a unit computes, the next
/// one's weights and the last one's gradients are under way.
class Gatherer : public std::enable_shared_from_this<Gatherer> {
 public:
  /// `everyone` includes each parameter's group. With `shares_links`, it is the expert-parallel group too.
  Gatherer(Communicator everyone, bool shares_links)
      : everyone_(std::move(everyone)), shares_links_(shares_links) {}

  /// The model computes with the unbacked `slice`. The ranks of `group` each hold a `shard` of it.
  void add(const std::string& name, const nn::Parameter& slice, const nn::Parameter& shard,
           const Communicator& group);

  /// See `ShardedModel::gathering`.
  std::unique_ptr<nn::UnitRunner> begin_pass();
  /// See `ShardedModel::keep_gathered`.
  void keep_gathered(bool keeps);
  /// Drops what a pass without a whole backward has left on its way to the shards.
  void clear_gradients();

  /// On shared links, the transfers that would overlap a unit with experts wait for its expert layer. That
  /// layer starts them behind its own, and finishes them before it returns, so attention keeps all
  /// multiprocessors.
  void start_postponed();
  void finish_postponed();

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
  /// Starts the transfers now, or postpones them if the unit `overlapped` has an expert layer that will.
  void overlap_with(const Members& overlapped, const std::function<void()>& start);
  void prefetch(const Members& members);
  void hold(const Members& members);
  void release();
  void start_reducing(const Members& members);
  void finish_reducing();

  Communicator everyone_;
  bool shares_links_;
  std::vector<std::function<void()>> postponed_;
  std::map<nn::ParameterId, Member> members_;
  /// The units of the last pass, which the next is expected to repeat.
  std::vector<Members> order_;
  Members held_;
  Transfers gathering_;
  Transfers reducing_;
  bool keeps_ = false;
  std::map<const Member*, Tensor> kept_;
};

class ShardedModel;
std::shared_ptr<Gatherer> gatherer_of(const ShardedModel& model);

}  // namespace weft::distributed
