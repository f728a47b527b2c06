// Which weights a run trains, by --freeze, --unfreeze and --add-tokens.
#pragma once

#include <cstdint>
#include <set>

#include "weft/distributed/sharded_model.h"
#include "weft/nn/models/language_model.h"
#include "weft/train/cli/arguments.h"

namespace weft::train {

/// For a model that is not yet sharded. Freezes what --freeze names, and then thaws what --unfreeze names. If
/// tokens are added, a frozen embedding or head is thawed too: those are returned, since only the tokens'
/// rows may change. A pattern that matches nothing is a ValueError.
std::set<nn::ParameterId> choose_trained_weights(nn::LanguageModel& model, const AdaptationArguments& flags);

/// Zeroes the gradients of `tables` outside `rows`. With no weight decay, Adam then leaves the other rows as
/// they are.
void keep_gradient_rows(const distributed::ShardedModel& model, const std::set<nn::ParameterId>& tables,
                        const std::set<int64_t>& rows);

}  // namespace weft::train
