// What the flags of `weft train` ask of the optimizer.
#pragma once

#include "weft/distributed/sharded_model.h"
#include "weft/optim/optimizer.h"
#include "weft/optim/schedule.h"
#include "weft/train/cli/arguments.h"
#include "weft/train/model_source.h"

namespace weft::train {

optim::Rule make_rule(const TrainArguments& arguments, const distributed::ShardedBackbone& model);

/// `--lr`, or its default.
double peak_rate(const TrainArguments& arguments, const Recipe& recipe);

/// Rounds a share of a run, or of an epoch, up.
int64_t whole_steps(double steps);

optim::Schedule make_schedule(const TrainArguments& arguments, const Recipe& recipe);

}  // namespace weft::train
