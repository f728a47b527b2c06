#pragma once

#include <string>

#include "weft/jit/cuda/target.h"

namespace weft::jit::cuda {

/// The types and the one-instruction functions that generated code calls. It includes no header,
/// which keeps NVRTC quick.
std::string prelude(const Target& target);

}  // namespace weft::jit::cuda
