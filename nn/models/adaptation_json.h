// An Adaptation as part of a config.json.
#pragma once

#include "weft/nn/adaptation.h"
#include "weft/nn/io/json.h"

namespace weft::nn {

/// From a config.json: Weft's own section, or else the `quantization_config` of an AWQ checkpoint.
Adaptation read_adaptation(const Json& json);

/// A config.json with that in place of whatever adaptation it had.
Json with_adaptation(const Json& json, const Adaptation& adaptation);

/// On disk, an adapted model has a `model_type` of its own. Other programs then refuse it, where they would
/// have left out its adapters or drawn its experts at random. These two switch between that and the family's.
Json as_stored(const Json& json);
Json as_family(const Json& json);

}  // namespace weft::nn
