// Direct preference optimization (Rafailov et al., "Direct preference optimization: your language model is
// secretly a reward model").
#pragma once

#include "weft/train/objective.h"

namespace weft::train {

inline constexpr float kDefaultDpoBeta = 0.1F;

/// The mean over a step's pairs of -log σ(chosen reward - rejected reward). A document's reward is `beta`
/// times the log of the ratio of its targets' probability under the model to that under `reference`, whose
/// backbone must outlive the objective. `distributed::shard_reference` makes one.
///
/// Each sequence of a batch holds whole pairs: a chosen document, and then the rejected one. The metrics are
/// reward_accuracy, reward_margin, chosen_reward and rejected_reward.
TrainingObjective dpo_objective(distributed::ShardedBackbone reference, float beta = kDefaultDpoBeta);

}  // namespace weft::train
