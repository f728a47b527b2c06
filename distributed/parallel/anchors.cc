#include "weft/distributed/parallel/anchors.h"

#include <vector>

#include "weft/ops/elementwise/fill.h"

namespace weft::distributed {

void anchor_gradients(const Communicator& group, std::span<const nn::Gradient> gradients,
                      const std::string& what) {
  if (pass_state(group).step != nullptr) return;
  std::vector<bool> here;
  for (const nn::Gradient& gradient : gradients) here.push_back(gradient.value().defined());
  const std::vector<bool> anywhere = group.any(here, "who has a gradient for " + what);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (anywhere[i] && !here[i]) ops::fill(gradients[i].destination().tensor, 0);
  }
}

}  // namespace weft::distributed
