// Where `weft finetune` differs from `weft train`.
#pragma once

#include "weft/train/cli/arguments.h"

namespace weft::train {

/// Those that depend on nothing else.
Flags finetune_defaults();

/// Gives `arguments` each default that its flags leave room for, as if it had been stated, and returns those.
Flags apply_finetune_defaults(TrainArguments& arguments, bool has_adapters);

}  // namespace weft::train
