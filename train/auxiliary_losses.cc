#include "weft/train/auxiliary_losses.h"

#include <algorithm>
#include <array>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::train {
namespace {

constexpr const char* kBalanceLoss = "aux_loss";
constexpr const char* kZLoss = "z_loss";
constexpr const char* kIndexerLoss = "indexer_loss";

/// A mean over `count` routed tokens, which the routers add up in `slot`.
AuxiliaryLoss router_loss(std::string name, nn::RouterLoss nn::RouterStatistics::* slot, double weight,
                          double count, Device device) {
  const nn::RouterLoss loss{
      .scale = Tensor::from_floats(std::array{static_cast<float>(weight / count)}, {}, f32, device),
      .total = Tensor::zeros({}, f32, device)};
  return {std::move(name), loss.total, count,
          [slot, loss](const MicroBatch& /*micro*/, distributed::ForwardOptions& forward) {
            forward.routers.*slot = loss;
          },
          loss.scale};
}

/// f32 [documents]: each one's share of the step's `tokens`.
Tensor token_shares(const ops::PackedLayout& layout, int64_t tokens, Device device) {
  const std::vector<int64_t>& boundaries = layout.boundaries();
  const auto all = static_cast<double>(std::max<int64_t>(tokens, 1));
  std::vector<float> shares;
  for (size_t i = 1; i < boundaries.size(); ++i)
    shares.push_back(static_cast<float>(static_cast<double>(boundaries[i] - boundaries[i - 1]) / all));
  return Tensor::from_floats(shares, {std::ssize(shares)}, f32, device);
}

/// The model gives a mean for each document.
AuxiliaryLoss indexer_loss(float weight, bool warms_up, int64_t tokens, Device device) {
  const Tensor total = weight == 0 ? Tensor() : Tensor::zeros({1, 1}, f32, device);
  return {kIndexerLoss, total, 1, [=](const MicroBatch& micro, distributed::ForwardOptions& forward) {
            forward.indexer_warmup = warms_up;
            if (!total.defined()) return;
            forward.on_indexer_loss =
                [=, shares = token_shares(micro.layout, tokens, device)](const nn::Variable& losses) {
                  ops::matmul_into(shares.unsqueeze(0), losses.value().unsqueeze(1),
                                   {total, /*accumulate=*/true});
                  losses.gradient().add(ops::scale(shares, weight));
                };
          }};
}

}  // namespace

void check_auxiliary_losses(const TrainerOptions& options, nn::Backbone& model) {
  if (options.routers.z_weight != 0 && model.routers().empty())
    throw ValueError("a z-loss is on the routers' logits, and this model has no router");
  const IndexerOptions& indexer = options.indexer;
  if ((indexer.weight.value_or(0) != 0 || indexer.warmup_steps > 0) && !model.has_indexer_loss()) {
    throw ValueError(
        "this model has no indexer loss to weigh or warm up: only the base hybrid model's CSA layers have "
        "one");
  }
}

std::vector<AuxiliaryLoss> auxiliary_losses(const distributed::ShardedBackbone& model,
                                            const TrainerOptions& options, const Batch& batch,
                                            int64_t steps_done) {
  nn::Backbone& backbone = model.backbone();
  const Device device = model.device();
  std::vector<AuxiliaryLoss> losses;
  if (const int64_t routers = std::ssize(backbone.routers()); routers > 0) {
    const auto routed = static_cast<double>(std::max<int64_t>(batch.tokens() * routers, 1));
    if (const double weight = options.routers.balance_weight.value_or(backbone.balance_weight()); weight != 0)
      losses.push_back(router_loss(kBalanceLoss, &nn::RouterStatistics::balance, weight, routed, device));
    if (const double weight = options.routers.z_weight; weight != 0)
      losses.push_back(router_loss(kZLoss, &nn::RouterStatistics::z, weight, routed, device));
  }
  if (backbone.has_indexer_loss()) {
    losses.push_back(indexer_loss(static_cast<float>(options.indexer.weight.value_or(1)),
                                  steps_done < options.indexer.warmup_steps, batch.tokens(), device));
  }
  return losses;
}

void report(const std::vector<AuxiliaryLoss>& losses, StepResult& result) {
  for (const AuxiliaryLoss& loss : losses) {
    if (!loss.total.defined()) continue;
    const double mean = loss.total.to_floats().front() / loss.count;
    result.auxiliary_losses.push_back({loss.name, mean});
    // These three have fields of their own too.
    if (loss.name == kBalanceLoss) result.routers.balance_loss = mean;
    if (loss.name == kZLoss) result.routers.z_loss = mean;
    if (loss.name == kIndexerLoss) result.indexer_loss = mean;
  }
}

}  // namespace weft::train
