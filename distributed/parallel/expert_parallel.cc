#include "weft/distributed/parallel/expert_parallel.h"

#include <absl/strings/str_cat.h>

#include <numeric>
#include <vector>

#include "weft/distributed/parallel/gathered_experts.h"
#include "weft/distributed/scope.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/experts.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/moe/expert_rows.h"

namespace weft::distributed {
namespace {

using nn::Tape;
using nn::Variable;

constexpr const char* kRows = "the experts' rows";

/// How many rows go to each rank, and how many come from each.
struct RowCounts {
  std::vector<int64_t> sent;
  std::vector<int64_t> received;

  [[nodiscard]] RowCounts reversed() const { return {received, sent}; }
};

struct Arrivals {
  RowCounts counts;
  /// The expert of each row that arrives.
  std::vector<int64_t> ids;
};

/// A meta device has no routing to read, and stands for an even one.
std::vector<int64_t> read_offsets(const ops::RowGroups& groups) {
  std::vector<int64_t> offsets = groups.offsets().to_integers();
  if (jit::is_meta(groups.offsets().device())) {
    for (int64_t i = 0; i <= groups.count(); ++i) offsets[i] = groups.rows() * i / groups.count();
  }
  return offsets;
}

/// Dispatched rows are sorted by expert, so each rank's counts say whom its rows are for: no ids travel. As
/// in `ops::pack_choices`, a rank lists them from its own first expert on.
Arrivals announce(const ops::RowGroups& groups, ops::ExpertRange owned, const Communicator& group) {
  const std::vector<int64_t> offsets = read_offsets(groups);
  const int64_t experts = groups.count();
  std::vector<int64_t> own(experts);
  for (int64_t expert = 0; expert < experts; ++expert)
    own[(expert - owned.begin + experts) % experts] = offsets[expert + 1] - offsets[expert];
  const std::vector<int64_t> all = group.all_gather(own, "the experts' row counts");
  Arrivals arrivals;
  for (int64_t rank = 0; rank < group.size(); ++rank) {
    const int64_t theirs = rank * owned.count;
    const size_t before = arrivals.ids.size();
    for (int64_t expert = owned.begin; expert < owned.begin + owned.count; ++expert)
      arrivals.ids.insert(arrivals.ids.end(), all[rank * experts + (expert - theirs + experts) % experts],
                          expert);
    arrivals.counts.sent.push_back(offsets[theirs + owned.count] - offsets[theirs]);
    arrivals.counts.received.push_back(static_cast<int64_t>(arrivals.ids.size() - before));
  }
  return arrivals;
}

int64_t total(const std::vector<int64_t>& counts) { return std::reduce(counts.begin(), counts.end()); }

Tensor all_to_all(const Tensor& rows, const RowCounts& counts, const Communicator& group) {
  Tensor received = Tensor::empty({total(counts.received), rows.size(1)}, rows.dtype(), rows.device());
  group.all_to_all(ops::contiguous(rows), counts.sent, received, counts.received, kRows);
  return received;
}

Variable exchange(const Variable& rows, const RowCounts& counts, const Communicator& group) {
  const Tensor out = all_to_all(rows.value(), counts, group);
  if (!Tape::tracks(rows)) return Variable(out);
  return record_collective(group, kRows, out,
                           [back = counts.reversed(), group, drows = rows.gradient()](const Tensor& dout) {
                             drows.add(all_to_all(dout, back, group));
                           });
}

}  // namespace

Variable expert_parallel(const Variable& x, const nn::Routed& routed, int64_t experts,
                         const nn::LocalExperts& local, const Communicator& group,
                         const std::shared_ptr<Gatherer>& weights) {
  if (experts % group.size() != 0) {
    throw ShapeError(
        absl::StrCat("expert_parallel: ", experts, " experts do not divide among ", group.size(), " ranks"));
  }
  // Gathering then moves no more bytes than the all-to-alls.
  if (StaticStep* step = pass_state(group).step;
      step != nullptr && step->capacity > 0 && routed.ids.size(1) >= group.size())
    return gathered_experts(x, routed, experts, local, {group, weights}, *step);
  const int64_t each = experts / group.size();
  const ops::ExpertRange owned{group.rank() * each, each};
  const ops::DispatchPlan plan = ops::plan_dispatch(routed.ids, experts);
  const auto [counts, ids] = announce(plan.groups, owned, group);

  const Variable arrived = exchange(nn::dispatch(x, plan), counts, group);
  // With one choice of weight 1 for each row, the fused layer sorts, computes and restores in its own passes.
  const ops::ReceivedExpertRows received(arrived.value(), ids, owned);
  const Tensor ones = Tensor::empty({std::ssize(ids), 1}, f32, x.value().device());
  ops::fill(ones, 1);
  const Variable y = local(arrived, received.plan(), Variable(ones), {});
  return nn::combine(exchange(y, counts.reversed(), group), plan, routed.weights);
}

}  // namespace weft::distributed
