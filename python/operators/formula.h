#pragma once

#include <string>

#include "weft/ops/moe/activation.h"

namespace weft::python {

/// The activation that weft_torch/_formula.py has written in prefix notation, such as
/// "mul mul gate sigmoid gate up". It is gated if it names `gate`. A malformed one is a ValueError when a
/// kernel traces it.
ops::Activation activation_of(const std::string& formula);

}  // namespace weft::python
