#include "weft/train/router_step.h"

#include <algorithm>
#include <array>

#include "weft/dsl/error.h"
#include "weft/ops/moe/balance.h"

namespace weft::train {

void check_options(const RouterOptions& options, nn::Backbone& model) {
  const auto has_bias = [](const nn::RouterInfo& router) { return router.selection_bias != nullptr; };
  if (options.bias_rate != 0 && std::ranges::none_of(model.routers(), has_bias))
    throw ValueError("a bias rate moves the routers' selection biases, and this model has none");
  if (options.z_weight != 0 && model.routers().empty())
    throw ValueError("a z-loss is on the routers' logits, and this model has no router");
}

RouterStep::RouterStep(nn::Backbone& model, const RouterOptions& options, int64_t tokens)
    : routers_(model.routers()),
      bias_rate_(options.bias_rate),
      routed_(static_cast<double>(std::max<int64_t>(tokens * std::ssize(routers_), 1))) {
  if (routers_.empty()) return;
  const Device device = model.head_weight().value().device();
  const auto loss = [&](double weight) -> nn::RouterLoss {
    if (weight == 0) return {};
    return {.scale = Tensor::from_floats(std::array{static_cast<float>(weight / routed_)}, {}, f32, device),
            .total = Tensor::zeros({}, f32, device)};
  };
  statistics_.balance = loss(options.balance_weight.value_or(model.balance_weight()));
  statistics_.z = loss(options.z_weight);
  statistics_.loads = Tensor::zeros({std::ssize(routers_), routers_.front().experts}, i64, device);
}

nn::RouterStatistics RouterStep::statistics(const Tensor& rows) const {
  nn::RouterStatistics statistics = statistics_;
  statistics.rows = rows;
  return statistics;
}

void RouterStep::sum_over(const distributed::Communicator& ranks) const {
  for (const Tensor& sum : {statistics_.balance.total, statistics_.z.total, statistics_.loads}) {
    if (sum.defined()) ranks.all_reduce(sum, sum, "the routers' statistics");
  }
}

void RouterStep::move_selection_biases(const Tensor& skip) const {
  for (int64_t i = 0; bias_rate_ != 0 && i < std::ssize(routers_); ++i) {
    if (const nn::Parameter* bias = routers_[i].selection_bias)
      ops::update_selection_bias(bias->value(), statistics_.loads.select(0, i), bias_rate_, skip);
  }
}

RouterReport RouterStep::report() const {
  if (routers_.empty()) return {};
  const auto mean = [&](const nn::RouterLoss& loss) -> std::optional<double> {
    if (!loss.total.defined()) return std::nullopt;
    return loss.total.to_floats().front() / routed_;
  };
  RouterReport report{mean(statistics_.balance), mean(statistics_.z)};
  const std::vector<int64_t> loads = statistics_.loads.to_integers();
  const int64_t experts = statistics_.loads.size(1);
  for (auto first = loads.begin(); first != loads.end(); first += experts)
    report.expert_loads.emplace_back(first, first + experts);
  return report;
}

}  // namespace weft::train
