// Every rank gathers all ranks' tokens, runs its own experts on those that chose them, and a reduce-scatter
// sums the results. All sizes are known to the host: tokens are padded to the most that any rank has, and
// rows have a capacity.
//
// The tokens go in two halves, so that one travels while the other is computed. Backward also leaves the
// weights' gradients for last, to hide the return of the second half:
//
//     links   gather 0 | gather 1  | scatter 0 | scatter 1      gather 1 | gather 0 | scatter 1 | scatter 0
//     GEMMs            | experts 0 | experts 1 |                         | tokens 1 | tokens 0  | weights
#include "weft/distributed/parallel/gathered_experts.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/moe/gathered_tokens.h"

namespace weft::distributed {
namespace {

using nn::Tape;
using nn::Variable;

constexpr int64_t kHalves = 2;

/// One pass's collectives. Each half has `half` tokens of each rank.
class HalfTransfers {
 public:
  HalfTransfers(Communicator group, int64_t half) : group_(std::move(group)), half_(half) {}

  /// Starts to gather half `i` of this rank's rows.
  void gather(int64_t i, const Tensor& rows, const char* what) {
    const int64_t begin = std::min(i * half_, rows.size(0));
    const Tensor own = ops::contiguous(rows.slice(0, begin, std::min(begin + half_, rows.size(0))));
    Gathering& next = gatherings_.at(i);
    next.rows = Tensor::empty({group_.size() * half_, rows.size(1)}, rows.dtype(), rows.device());
    next.pending = group_.start_all_gather(padded(own, half_ * rows.size(1)), next.rows, what);
  }

  /// All ranks' rows of that half, or an absent tensor if it was not gathered.
  Tensor take(int64_t i) {
    gatherings_.at(i).pending.wait();
    return std::exchange(gatherings_.at(i).rows, {});
  }

  /// Starts to sum all ranks' `terms` into half `i` of `sums`, which it makes if need be.
  void scatter(int64_t i, const Tensor& terms, Tensor& sums, const char* what) {
    if (!terms.defined()) return;
    if (!sums.defined())
      sums = Tensor::empty({kHalves * half_, terms.size(1)}, terms.dtype(), terms.device());
    scatterings_.push_back(
        group_.start_reduce_scatter(terms, sums.slice(0, i * half_, (i + 1) * half_), what));
  }

  void finish() {
    for (Pending& pending : std::exchange(scatterings_, {})) pending.wait();
  }

 private:
  struct Gathering {
    Tensor rows;
    Pending pending;
  };

  Communicator group_;
  int64_t half_;
  std::array<Gathering, kHalves> gatherings_;
  std::vector<Pending> scatterings_;
};

/// What the layer's steps on the tape share.
struct ExpertsBackward {
  HalfTransfers transfers;
  ops::DeferredWork weight_gradients;
  Tensor dx;
  Tensor dweights;
};

Variable tracked_like(const Tensor& value, const Variable& source) {
  return Tape::tracks(source) ? Variable::tracked(value) : Variable(value);
}

}  // namespace

Variable gathered_experts(const Variable& x, const nn::Routed& routed, int64_t experts,
                          const nn::LocalExperts& local, const ExpertLinks& links, StaticStep& step) {
  step.gathers_tokens = true;
  const Communicator& group = links.group;
  const int64_t tokens = x.value().size(0);
  const int64_t top_k = routed.ids.size(1);
  const int64_t half = ceil_div(std::max<int64_t>(step.most_tokens, 1), kHalves);
  if (tokens > step.most_tokens) {
    throw ShapeError(absl::StrCat("expert_parallel: got ", tokens,
                                  " tokens in a static step whose micro-batches have at most ",
                                  step.most_tokens));
  }
  const ops::ExpertRange owned{group.rank() * (experts / group.size()), experts / group.size()};
  const auto capacity = static_cast<int64_t>(
      std::ceil(std::min<double>(step.capacity, group.size()) * static_cast<double>(half * top_k)));

  const Tensor choices = Tensor::empty({group.size(), kHalves, half, 2 * top_k}, i32, x.value().device());
  Pending choosing = group.start_all_gather(
      ops::pack_choices({routed.ids, routed.weights.value()}, kHalves * half, experts, owned.begin), choices,
      "the tokens' choices");
  HalfTransfers forward(group, half);
  for (int64_t i = 0; i < kHalves; ++i) forward.gather(i, x.value(), "the experts' tokens");
  links.weights->start_postponed();
  choosing.wait();
  std::array<ops::Routing, kHalves> routings;
  std::array<ops::DispatchPlan, kHalves> plans;
  for (int64_t i = 0; i < kHalves; ++i) {
    routings.at(i) = ops::unpack_choices(choices.select(1, i), experts);
    plans.at(i) = ops::plan_owned_dispatch(routings.at(i).ids, owned, capacity, step.overflow);
  }

  // The tape runs these steps from the last to the first.
  const auto back = std::make_shared<ExpertsBackward>(HalfTransfers(group, half));
  const auto record = [](const std::function<void()>& backward_step) {
    if (Tape::recording()) Tape::record(backward_step);
  };
  record([back, tokens, weights = links.weights, dx = x.gradient(), dweights = routed.weights.gradient()] {
    weights->start_postponed();
    for (const std::function<void()>& work : std::exchange(back->weight_gradients, {})) work();
    back->transfers.finish();
    weights->finish_postponed();
    if (back->dx.defined()) dx.add(back->dx.slice(0, 0, tokens));
    if (back->dweights.defined()) dweights.add(back->dweights.slice(0, 0, tokens));
  });
  Tensor out;
  bool is_tracked = false;
  for (int64_t i = 0; i < kHalves; ++i) {
    const Variable rows = tracked_like(forward.take(i), x);
    const Variable weights = tracked_like(routings.at(i).weights, routed.weights);
    record([back, i, drows = rows.gradient(), dweights = weights.gradient()] {
      back->transfers.scatter(i, drows.take(), back->dx, "the gradient of the experts' tokens");
      back->transfers.scatter(i, dweights.take(), back->dweights, "the gradient of the routing weights");
    });
    const Variable y = local(rows, plans.at(i), weights, {back, &back->weight_gradients});
    record([back, i, dy = y.gradient()] {
      if (const Tensor dout = back->transfers.take(i); dout.defined()) dy.add(dout);
    });
    is_tracked = Tape::tracks(y);
    forward.scatter(i, y.value(), out, "the experts' results");
  }
  forward.finish();
  links.weights->finish_postponed();
  out = out.slice(0, 0, tokens);
  if (!is_tracked) return Variable(out);
  return Tape::record(out, [back](const Tensor& dout) {
    for (int64_t i = kHalves - 1; i >= 0; --i)
      back->transfers.gather(i, dout, "the gradient of the experts' results");
  });
}

}  // namespace weft::distributed
