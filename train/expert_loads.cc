#include "weft/train/expert_loads.h"

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/ops/moe/balance.h"

namespace weft::train {

void check_bias_rate(float rate, nn::Backbone& model) {
  const auto has_bias = [](const nn::RouterInfo& router) { return router.selection_bias != nullptr; };
  if (rate != 0 && std::ranges::none_of(model.routers(), has_bias))
    throw ValueError("a bias rate moves the routers' selection biases, and this model has none");
}

ExpertLoads::ExpertLoads(nn::Backbone& model, Device device) : routers_(model.routers()) {
  if (!routers_.empty())
    loads_ = Tensor::zeros({std::ssize(routers_), routers_.front().experts}, i64, device);
}

void ExpertLoads::sum_over(const distributed::Communicator& ranks) const {
  if (loads_.defined()) ranks.all_reduce(loads_, loads_, "the experts' loads");
}

void ExpertLoads::move_selection_biases(float rate, const Tensor& skip) const {
  for (int64_t i = 0; rate != 0 && i < std::ssize(routers_); ++i) {
    if (const nn::Parameter* bias = routers_[i].selection_bias)
      ops::update_selection_bias(bias->value(), loads_.select(0, i), rate, skip);
  }
}

std::vector<std::vector<int64_t>> ExpertLoads::report() const {
  if (!loads_.defined()) return {};
  const std::vector<int64_t> all = loads_.to_integers();
  const int64_t experts = loads_.size(1);
  std::vector<std::vector<int64_t>> loads;
  for (auto first = all.begin(); first != all.end(); first += experts)
    loads.emplace_back(first, first + experts);
  return loads;
}

}  // namespace weft::train
