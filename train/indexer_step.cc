#include "weft/train/indexer_step.h"

#include <array>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::train {
namespace {

float share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<float>(static_cast<double>(part) / static_cast<double>(whole));
}

}  // namespace

void check_options(const IndexerOptions& options, const nn::Backbone& model) {
  if ((options.weight.value_or(0) != 0 || options.warmup_steps > 0) && !model.has_indexer_loss()) {
    throw ValueError(
        "this model has no indexer loss to weigh or warm up: only the base hybrid model's CSA layers have "
        "one");
  }
}

IndexerStep::IndexerStep(const distributed::ShardedBackbone& model, const IndexerOptions& options,
                         int64_t steps_done, const Batch& batch)
    : weight_(static_cast<float>(options.weight.value_or(model.backbone().has_indexer_loss() ? 1 : 0))),
      warms_up_(steps_done < options.warmup_steps),
      tokens_(batch.tokens()),
      targets_(batch.targets()),
      total_(weight_ == 0 ? Tensor() : Tensor::zeros({1, 1}, f32, model.device())) {}

distributed::Loss IndexerStep::forward(const distributed::ShardedBackbone& model, const MicroBatch& micro,
                                       const distributed::CausalOptions& causal) const {
  if (weight_ == 0 && !warms_up_)
    return forward_packed_causal(model, micro.ids, micro.labels, micro.layout, causal);
  const Device device = model.device();
  const auto objective = [&](const distributed::ObjectiveInput& input) {
    if (weight_ != 0) add_loss(input.indexer_loss, micro.layout);
    // The cross entropy gives its own gradients, and the window's total stands in for the normalizers.
    const Tensor scale = Tensor::from_floats(std::array{share(1, targets_)}, {}, f32, device);
    const Tensor sum = input.head.head_cross_entropy(input.hidden, micro.labels, scale, causal.cross_entropy);
    return distributed::ObjectiveTerms{nn::Variable(sum), Tensor::zeros({}, f32, device),
                                       Tensor::zeros({}, boolean, device)};
  };
  return forward_packed_objective(model, micro.ids, micro.layout, objective, {causal.forward, warms_up_});
}

void IndexerStep::add_loss(const nn::Variable& losses, const ops::PackedLayout& layout) const {
  const std::vector<int64_t>& boundaries = layout.boundaries();
  std::vector<float> shares;
  for (size_t i = 1; i < boundaries.size(); ++i)
    shares.push_back(share(boundaries[i] - boundaries[i - 1], tokens_));
  const Tensor weights = Tensor::from_floats(shares, {std::ssize(shares)}, f32, total_.device());
  ops::matmul_into(weights.unsqueeze(0), losses.value().unsqueeze(1), {total_, /*accumulate=*/true});
  losses.gradient().add(ops::scale(weights, weight_));
}

void IndexerStep::sum_over(const distributed::Communicator& ranks) const {
  if (total_.defined() && ranks.size() > 1) ranks.all_reduce(total_, total_, "the indexer's loss");
}

std::optional<double> IndexerStep::report() const {
  if (!total_.defined()) return std::nullopt;
  return total_.to_floats().front();
}

}  // namespace weft::train
