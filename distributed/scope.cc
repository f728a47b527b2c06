#include "weft/distributed/scope.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <utility>
#include <vector>

#include "weft/distributed/parallel/anchors.h"
#include "weft/nn/autograd/tape.h"

namespace weft::distributed {

nn::Variable record_collective(const Communicator& group, const std::string& what, const Tensor& output,
                               std::function<void(const Tensor&)> step) {
  nn::Variable result = nn::Tape::record(output, std::move(step));
  nn::Tape::record(
      [group, what, gradient = result.gradient()] { anchor_gradients(group, {&gradient, 1}, what); });
  ++pass_state(group).recorded;
  return result;
}

CollectiveScope::CollectiveScope(const Communicator& group)
    : group_(group), first_(pass_state(group).recorded) {}

int64_t CollectiveScope::recorded() const { return pass_state(group_).recorded - first_; }

void CollectiveScope::complete(const Tensor& loss) const {
  if (pass_state(group_).step != nullptr) return;
  const std::array<int64_t, 2> own{recorded(), loss.defined() && loss.elements() == 1 ? 1 : 0};
  const std::vector<int64_t> all = group_.all_gather(own, "the recorded collectives");
  for (int rank = 0; rank < group_.size(); ++rank) {
    const int64_t count = all[own.size() * rank];
    const bool is_scalar = all[own.size() * rank + 1] == 1;
    if (!is_scalar) throw ProtocolError(absl::StrCat("the loss of rank ", rank, " is not a scalar"));
    if (count != all.front()) {
      throw ProtocolError(absl::StrCat("rank 0 has recorded ", all.front(),
                                       " collectives for backward, and rank ", rank, " has recorded ",
                                       count));
    }
  }
}

}  // namespace weft::distributed
