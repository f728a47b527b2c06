#include "weft/distributed/parallel/gatherer.h"

#include <algorithm>
#include <utility>

#include "weft/distributed/parallel/anchors.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"

namespace weft::distributed {

Tensor padded(const Tensor& tensor, int64_t elements) {
  const int64_t count = tensor.elements();
  if (count == elements) return tensor;
  Tensor longer = Tensor::empty({elements}, tensor.dtype(), tensor.device());
  ops::copy(tensor.reshape({count}), longer.slice(0, 0, count));
  ops::fill(longer.slice(0, count, elements), 0);
  return longer;
}

class Gatherer::Runner final : public nn::UnitRunner {
 public:
  explicit Runner(std::shared_ptr<Gatherer> gatherer) : gatherer_(std::move(gatherer)) {}

  Variables run(const nn::Unit& unit, const Variables& inputs, const Body& body) override {
    const Members members = gatherer_->members_of(unit);
    if (members.empty()) return body(inputs);
    if (std::exchange(is_running_, true)) throw ValueError("a sharded unit cannot run inside another");
    gatherer_->hold(members);
    prefetch_what_follows(members);

    const bool is_recorded = nn::Tape::recording();
    if (is_recorded) {
      ++pass_state(gatherer_->everyone_).recorded;
      nn::Tape::record([gatherer = gatherer_, members, next = previous_] {
        gatherer->start_postponed();
        gatherer->release();
        gatherer->overlap_with(next, [self = gatherer.get(), members] { self->start_reducing(members); });
        if (next.empty()) gatherer->finish_reducing();
      });
    }
    Variables outputs = body(inputs);
    gatherer_->start_postponed();
    if (is_recorded) {
      nn::Tape::record([gatherer = gatherer_, members, next = previous_] {
        gatherer->hold(members);
        gatherer->overlap_with(members, [self = gatherer.get(), next] { self->prefetch(next); });
      });
      previous_ = members;
    }
    // Backward begins with the head.
    if (!is_recorded || unit.kind != nn::Unit::Kind::head) gatherer_->release();
    is_running_ = false;
    return outputs;
  }

 private:
  void prefetch_what_follows(const Members& members) {
    std::vector<Members>& order = gatherer_->order_;
    if (position_ == order.size() || order[position_] != members) {
      order.resize(position_);
      order.push_back(members);
    }
    if (++position_ < order.size())
      gatherer_->overlap_with(members,
                              [self = gatherer_.get(), next = order[position_]] { self->prefetch(next); });
  }

  std::shared_ptr<Gatherer> gatherer_;
  size_t position_ = 0;
  /// The last unit that was put on the tape.
  Members previous_;
  bool is_running_ = false;
};

void Gatherer::Transfers::wait() {
  for (Pending& transfer : pending) transfer.wait();
}

void Gatherer::add(const std::string& name, const nn::Parameter& slice, const nn::Parameter& shard,
                   const Communicator& group) {
  members_.emplace(slice.id(), Member{name, slice, shard, group});
}

std::unique_ptr<nn::UnitRunner> Gatherer::begin_pass() {
  // What an unfinished pass left may be from before an update.
  postponed_.clear();
  release();
  std::exchange(gathering_, {}).wait();
  return std::make_unique<Runner>(shared_from_this());
}

void Gatherer::keep_gathered(bool keeps) {
  keeps_ = keeps;
  kept_.clear();
}

void Gatherer::start_postponed() {
  for (const std::function<void()>& start : std::exchange(postponed_, {})) start();
}

void Gatherer::finish_postponed() {
  if (!shares_links_) return;
  gathering_.wait();
  reducing_.wait();
}

void Gatherer::overlap_with(const Members& overlapped, const std::function<void()>& start) {
  const StaticStep* step = pass_state(everyone_).step;
  const auto is_router = [](const Member* member) { return member->slice.role() == nn::Role::router; };
  if (!shares_links_ || step == nullptr || !step->gathers_tokens ||
      std::ranges::none_of(overlapped, is_router))
    return start();
  postponed_.push_back(start);
}

void Gatherer::clear_gradients() {
  postponed_.clear();
  std::exchange(reducing_, {}).wait();
  for (const auto& [id, member] : members_) member.slice.gradient().clear();
}

Gatherer::Members Gatherer::members_of(const nn::Unit& unit) const {
  Members found;
  if (members_.empty()) return found;
  const nn::Visitor::Function collect = [&](const std::string& /*name*/, const nn::Parameter& parameter) {
    const auto entry = members_.find(parameter.id());
    if (entry != members_.end() && std::ranges::count(found, &entry->second) == 0)
      found.push_back(&entry->second);
  };
  unit.members(nn::Visitor(collect));
  return found;
}

void Gatherer::prefetch(const Members& members) {
  if (gathering_.members == members) return;
  std::exchange(gathering_, {.members = members}).wait();
  for (const Member* member : members) {
    if (kept_.contains(member)) {
      gathering_.results.push_back(kept_.at(member));
      continue;
    }
    const Tensor& part = member->shard.value();
    const Tensor whole = Tensor::empty({part.elements() * member->group.size()}, part.dtype(), part.device());
    gathering_.results.push_back(whole);
    gathering_.pending.push_back(member->group.start_all_gather(part, whole, member->name));
  }
}

void Gatherer::hold(const Members& members) {
  if (held_ == members) return;
  release();
  prefetch(members);
  Transfers arrived = std::exchange(gathering_, {});
  arrived.wait();
  for (size_t i = 0; i < members.size(); ++i) {
    members[i]->slice.value().attach(arrived.results[i]);
    if (keeps_) kept_[members[i]] = arrived.results[i];
  }
  held_ = members;
}

void Gatherer::release() {
  for (const Member* member : std::exchange(held_, {})) member->slice.value().detach();
}

void Gatherer::start_reducing(const Members& members) {
  finish_reducing();
  std::vector<nn::Gradient> gradients;
  for (const Member* member : members) gradients.push_back(member->slice.gradient());
  anchor_gradients(everyone_, gradients, "the unit of " + members.front()->name);
  for (const Member* member : members) {
    const Tensor whole = member->slice.gradient().take();
    if (!whole.defined()) continue;
    const Tensor part = Tensor::empty(member->shard.value().shape(), whole.dtype(), whole.device());
    reducing_.members.push_back(member);
    reducing_.results.push_back(part);
    reducing_.pending.push_back(member->group.start_reduce_scatter(
        padded(whole, part.elements() * member->group.size()), part, member->name + "'s gradient"));
  }
}

void Gatherer::finish_reducing() {
  Transfers arrived = std::exchange(reducing_, {});
  arrived.wait();
  for (size_t i = 0; i < arrived.members.size(); ++i)
    arrived.members[i]->shard.gradient().add(arrived.results[i]);
}

}  // namespace weft::distributed
